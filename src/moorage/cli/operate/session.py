"""Connects to a cluster for one command, and prints its answer."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from moorage.cli import values
from moorage.cli.audit.report import audit
from moorage.cli.inspection.checks import Result
from moorage.cli.inspection.diagnosis import Diagnosis
from moorage.cli.inspection.explain import explain, find_run, may_be_asked
from moorage.cli.inspection.site import Site, find_site, last_word
from moorage.cli.inspection.sizes import find_records, forget, sizes, unknown_pipeline
from moorage.cli.inspection.snapshot import Snapshot
from moorage.cli.inspection.status import status
from moorage.cli.inspection.stop import stop_controller
from moorage.cli.inspection.suggestions import suggest
from moorage.cli.operate import explanation_page, sizes_page, text
from moorage.cli.operate import sizes as sizes_text
from moorage.cli.operate.target import Target
from moorage.cli.output import Format, print_data, print_text, warn
from moorage.cli.pages.markup import check_target, write
from moorage.controller.release import release
from moorage.kube.client import Client
from moorage.kube.config import Connection
from moorage.model.errors import MoorageError
from moorage.model.resources import Resources

REQUEST_SECONDS = 20
Command = Callable[["Session"], Awaitable[int]]


def run_against(target: Target, command: Command) -> int:
    for name in filter(None, (target.namespace, target.moorage_namespace, target.tekton_namespace)):
        values.namespace(name)
    # All that a command reads is kept until it exits, so looking for garbage would only cost time.
    gc.disable()
    return asyncio.run(visit(target, command))


async def visit(target: Target, command: Command) -> int:
    async with Client(Connection.load(target.kubeconfig, target.context), REQUEST_SECONDS) as client:
        site = await find_site(client, target.moorage_namespace, target.tekton_namespace)
        return await command(Session(client, site, target))


class Session:
    """Each command gives its exit code."""

    def __init__(self, client: Client, site: Site, target: Target) -> None:
        self._client, self._site, self._output = client, site, target.output
        self._named_namespace = target.namespace
        self._namespace = target.namespace or client.connection.namespace

    async def audit(self, long_wait: float) -> int:
        # Only this command needs Rich, which is slow to import.
        from moorage.cli.operate.audit import lines, progress_bars

        with progress_bars() as progress:
            found = await audit(self._client, self._site, self._named_namespace, long_wait, progress)
        self._answer(found, lines(found))
        return 0

    async def doctor(self, probe: bool) -> int:
        # It alone needs the webhook's server and its certificates, which are slow to import.
        from moorage.cli.inspection.doctor import Doctor

        checks = []
        async for check in Doctor(self._client, self._site, self._namespace, probe).checks():
            checks.append(check)
            if self._output is Format.TEXT:
                print_text("\n".join(text.check(check)))
        self._answer({"checks": checks}, text.diagnosis(checks))
        return int(any(check.result is Result.FAILED for check in checks))

    async def status(self, everywhere: bool) -> int:
        namespace = None if everywhere else self._namespace
        snapshot = await Snapshot.read(self._client, self._site, namespace, of_ended=lambda snapshot: ())
        found = await status(Diagnosis(self._client, snapshot), snapshot, namespace)
        self._answer(found, text.status(found, namespace))
        return 0

    async def explain(self, name: str | None, report: Path | None = None) -> int:
        if report:
            check_target(report)
        wanted = partial(may_be_asked, namespace=self._namespace, given=name)
        snapshot = await Snapshot.read(self._client, self._site, self._namespace, of_ended=wanted)
        asked = find_run(snapshot, self._namespace, name)
        run = snapshot.cluster.runs.get(snapshot.cluster.root_of(asked.uid), asked)
        found, course = await explain(self._client, snapshot, run, asked)
        self._answer(found, text.explanation(found))
        if report:
            _write_report(report, explanation_page.as_html(found, course, run.waits))
        return 0

    async def sizes(
        self, pipeline: str | None = None, everywhere: bool = False, suggests: bool = False, report: Path | None = None
    ) -> int:
        if report:
            check_target(report)
        namespace = None if everywhere else self._namespace
        records = await find_records(self._client, namespace, pipeline)
        if suggests:
            if pipeline and not records:
                raise unknown_pipeline(pipeline, namespace)
            suggestions = await suggest(self._client, records)
            self._answer(suggestions, sizes_text.suggestions(suggestions))
        else:
            self._answer(found := sizes(records), sizes_text.lines(found, namespace))
        if report:
            _write_report(report, sizes_page.as_html(records, namespace))
        return 0

    async def forget(self, pipeline: str) -> int:
        done = await forget(self._client, self._namespace, pipeline)
        self._answer(done, sizes_text.forgotten(done))
        return 0

    async def release(self, dry_run: bool, force: bool, stop: bool = False) -> int:
        if stop and not dry_run:
            warn(f"Stopping the controller in namespace {self._site.namespace}.")
            self._site = replace(self._site, leadership=await stop_controller(self._client, self._site.namespace))
        lead = self._site.leadership
        if not (force or dry_run):
            if lead.alive:
                warn(f"Waiting to see whether {lead.leader} still renews its Lease.")
                lead = await last_word(self._client, self._site)
            if not lead.gone:
                remedy = "Stop it where it runs" if stop else "Pass --stop-controller to stop it first"
                who = f"The controller {lead.leader} leads" if lead.alive else "You may not read whether one leads"
                raise MoorageError(f"{who}, and it would undo this. {remedy}, or pass --force.")
        elif lead.alive and not (stop and dry_run):
            warn(f"The controller {lead.leader} leads, so it would make its pods again and gate new ones.")
        done = await release(self._client, self._site.namespace, dry_run)
        self._answer(done, text.release(done))
        return int(any(step.error for step in done.steps))

    def _answer(self, value: object, lines: Iterable[str]) -> None:
        if self._output is Format.TEXT:
            print_text("\n".join(lines))
        else:
            print_data(msgspec.json.decode(msgspec.json.encode(value, enc_hook=Resources.to_manifest)), self._output)


def _write_report(file: Path, page: str) -> None:
    write(file, page)
    warn(f"Wrote {file}.")
