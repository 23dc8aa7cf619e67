"""`moorage try`, from the files to the exit code."""

import asyncio
import logging
import os
import shlex
import signal
import sys
from collections.abc import Coroutine
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from moorage.cli.inputs import Inputs, read_inputs
from moorage.cli.output import Format, print_data
from moorage.cli.pages.markup import check_target, write
from moorage.cli.trial.comparison import Comparison, stand_ins
from moorage.cli.trial.remarks import doubt_about
from moorage.cli.trial.report import as_html, comparison_as_html
from moorage.cli.trial.status_line import Progress
from moorage.cli.trial.text import print_comparison, print_timeline
from moorage.model.errors import InputError, ObjectError
from moorage.model.tasks import Mode
from moorage.model.timeline import Timeline
from moorage.sandbox.binaries import DEFAULT_VERSION, fetch_binaries, given_binaries, is_cached
from moorage.sandbox.cluster import Sandbox, stand_in
from moorage.sandbox.isolation import isolate_network
from moorage.sandbox.scenario import Scenario
from moorage.sandbox.tekton import RealTekton
from moorage.sandbox.trial import Trial
from moorage.sandbox.workload import parse_seconds

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    paths: list[str]
    tasks: list[str]
    mode: Mode | None
    output: Format
    report: Path | None
    timeout: str
    kubernetes: str | None
    binaries: Path | None
    tekton: Path | None
    compare: bool
    strict: bool
    flags: list[str]
    """For the controller."""


def run(options: Options) -> int:
    timeout = parse_seconds(options.timeout)
    if not timeout:
        raise InputError(f"--timeout {options.timeout}: that is not a length of time. Write one such as 90s or 5m.")
    if options.report:
        check_target(options.report, options.paths)
    # The watches complain of a server that is merely starting or stopping.
    logging.getLogger("moorage.kube").addHandler(logging.NullHandler())
    tekton = RealTekton(options.tekton) if options.tekton else None
    if tekton:
        _enter_namespace(options)
    inputs = read_inputs(options.paths, options.tasks)
    try:
        scenario = Scenario.of(inputs.objects, [predicted for _, predicted in inputs.runs], options.mode or inputs.mode)
        scenario.notes[:0] = inputs.notes
        if options.flags:
            scenario.notes.append(f"Moorage runs with {shlex.join(options.flags)}.")
        if options.compare and len(scenario.modes) > 1:
            usual = f"{scenario.usual_mode}, which most runs ask for"
            scenario.notes.append(f"Tekton's assistant has one mode for the whole cluster, so it runs in {usual}.")
        outcome = _interruptibly(_play(options, scenario, inputs, tekton, timeout))
    except ObjectError as error:
        raise inputs.locate(error) from None
    _show(outcome, options)
    return 0 if outcome.ok else 1


def _enter_namespace(options: Options) -> None:
    if not (options.binaries or is_cached(options.kubernetes or DEFAULT_VERSION)):
        with Progress() as progress:
            _interruptibly(_binaries(options, progress))
        # The download has left threads behind, and a process with threads cannot enter a user namespace.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    isolate_network()


async def _binaries(options: Options, progress: Progress) -> Path:
    if options.binaries:
        return given_binaries(options.binaries)
    return await fetch_binaries(options.kubernetes or DEFAULT_VERSION, progress.downloading)


async def _play(
    options: Options, scenario: Scenario, inputs: Inputs, tekton: RealTekton | None, timeout: float
) -> Timeline | Comparison:
    with Progress() as progress:
        for note in scenario.notes:
            progress.note(note)
        binaries = await _binaries(options, progress)

        async def under(assistant: Mode | None) -> Timeline:
            """Each side gets a new cluster, so that neither inherits anything."""
            progress.stage("Starting Kubernetes and " + ("Tekton" if tekton else "a stand-in for Tekton"))
            async with Sandbox.start(binaries, tekton=tekton.on if tekton else stand_in) as sandbox:
                placer = f"Tekton's assistant ({assistant})" if assistant else "Moorage"
                progress.stage(f"Starting {placer} on Kubernetes {sandbox.plane.version}")
                trial = Trial(sandbox, scenario)
                await (trial.prepare_assistant(assistant) if assistant else trial.prepare(*options.flags))
                with progress.following(sandbox):
                    timeline = await trial.play(timeout)
            for note in timeline.notes[len(scenario.notes) :]:
                progress.note(note)
            for each in timeline.runs:
                each.made_up_workspaces = list(inputs.made_up_workspaces.get((each.namespace, each.name), ()))
            if options.strict and any(run.in_doubt or run.made_up_workspaces for run in timeline.runs):
                timeline.ok = False
            return timeline

        if not options.compare:
            return await under(None)
        theirs, ours = await under(scenario.usual_mode), await under(None)
    parts = stand_ins(scenario, real_tekton=tekton is not None)
    return Comparison(ours.ok, scenario.usual_mode.value, parts, theirs, ours)


def _interruptibly(work: Coroutine[Any, Any, T]) -> T:
    """A signal unwinds the work, so that all is cleaned up by the time the shell's prompt is back."""
    caught: list[int] = []

    async def main() -> T:
        task = asyncio.current_task()

        def interrupt(number: int) -> None:
            caught.append(number)
            if task:
                task.cancel()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, interrupt, number)
        return await work

    try:
        return asyncio.run(main())
    except asyncio.CancelledError:
        sys.exit(128 + caught[0])


def _show(outcome: Timeline | Comparison, options: Options) -> None:
    if options.output is not Format.TEXT:
        print_data(msgspec.to_builtins(outcome), options.output)
        sys.stdout.flush()
        if doubt := doubt_about(outcome.moorage if isinstance(outcome, Comparison) else outcome):
            Progress().note(doubt, "yellow")
    elif isinstance(outcome, Comparison):
        print_comparison(outcome)
    else:
        print_timeline(outcome)
    if options.report:
        page = comparison_as_html(outcome) if isinstance(outcome, Comparison) else as_html(outcome)
        write(options.report, page)
        sys.stdout.flush()
        Progress().note(f"Wrote {options.report}.")
