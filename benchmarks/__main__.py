"""Runs the benchmarks, each several times, and prints the medians. It exits with 1 if one misses its target."""

import argparse
import itertools
import operator
import statistics
import subprocess
import sys
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import borrowing, cluster, commands, compare, costly, lengths, plan, queue, scale, starts, trace
from moorage.model.errors import MoorageError
from moorage.sandbox.binaries import DEFAULT_VERSION, fetch_binaries
from moorage.sandbox.isolation import isolate_network
from moorage.sandbox.tekton import RealTekton

SIGNS = {"<": operator.lt, "<=": operator.le, ">=": operator.ge}
TARGETS = {
    **{name: ("<", limit) for name, limit in plan.LIMITS.items()},
    **{name: ("<=", limit) for name, limit in queue.LIMITS.items()},
    **{name: ("<=", limit) for name, limit in (lengths.LIMITS | borrowing.LIMITS | trace.LIMITS).items()},
    **{name: ("<", limit) for name, limit in commands.LIMITS.items()},
    "peak_memory_mb": ("<", 600),
    "remote_peak_memory_mb": ("<", 600),
    # Memory must not be saved by losing the Tasks.
    "remote_mispredictions": ("<=", 0),
    "costly_peak_memory_mb": ("<", 600),
    "beside_costly_ratio": ("<=", 2),
    "ready_s": ("<", 30),
    "behind_events_s": ("<", 1),
    "choose_node_ratio": ("<=", 2),
    "tend_node_ratio": ("<=", 2),
    "gate_p99_ms": ("<", 10),
    "gate_p99_relisting_ms": ("<", 10),
    "learned_gate_p99_ms": ("<", 10),
    "learned_memory_growth_mb": ("<=", 80),
    "record_writes_per_run": ("<=", 1),
    # A leak of 350 bytes a run would exceed it.
    "memory_growth_mb": ("<", 3),
    # A group may take 8 writes and a pod 10. This figure has one of each, and must be within the group's share alone.
    "writes_for_one_task_group": ("<=", 8),
    "writes_per_further_pod": ("<=", 10),
    "writes_when_idle": ("<=", 0),
    "runs_a_minute_ratio": (">=", 1),
    **{f"{name}_stuck_runs": ("<=", 0) for name in compare.FIGURES},
    "idle_mean_run_s_ratio": ("<", 0.85),
    "idle_first_wait_s_ratio": ("<", 0.5),
    "stream_mean_run_s_ratio": ("<=", 1),
    "stream_slowest_run_s_ratio": ("<=", 1),
    "stream_pod_writes_ratio": ("<=", 1.4),
    "backlog_mean_run_s_ratio": ("<=", 1),
    "backlog_pod_writes_ratio": ("<=", 1.4),
    "saturated_makespan_s_ratio": ("<=", 1),
}
PARTS = {
    "plan": plan.measure,
    "queue": queue.measure,
    "borrowing": borrowing.measure,
    "lengths": lengths.measure,
    "starts": starts.measure,
    "scale": lambda: uvloop.run(scale.measure()),
    "learned": lambda: uvloop.run(scale.measure_learned()),
    "endurance": lambda: uvloop.run(scale.measure_endurance()),
    "remote": lambda: uvloop.run(scale.measure_remote_tasks()),
    "commands": lambda: uvloop.run(commands.measure()),
    "costly": lambda: uvloop.run(costly.measure()),
    "writes": lambda: uvloop.run(cluster.measure_writes()),
}
PLAYED_ONCE = ("plan", "lengths", "starts", "trace")
"""These take their own medians, or come out the same each time."""


def with_tekton(tekton, first_seed):
    """The parts that need the real Tekton. Each try of a comparison has the next seed."""

    def comparison(name, seeds):
        return uvloop.run(compare.measure(name, tekton, next(seeds)))

    comparisons = {name: partial(comparison, name, itertools.count(first_seed)) for name in compare.FIGURES}
    return comparisons | {"throughput": lambda: uvloop.run(cluster.measure_throughput(tekton))}


def report(tries):
    """Prints each figure's median, target and tries. Returns the medians, and whether one misses its target."""
    medians, missed = {}, False
    for name in tries[0]:
        values = [figures[name] for figures in tries]
        medians[name], (sign, limit) = statistics.median(values), TARGETS.get(name, ("", ""))
        miss = bool(sign) and not SIGNS[sign](medians[name], limit)
        missed |= miss
        spread = " ".join(f"{value:.4g}" for value in values)
        print(f"{name:34}{medians[name]:9.2f}  {f'{sign} {limit}':8}{'MISSED' if miss else '':7}({spread})", flush=True)
    return medians, missed


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    which = (
        f"of {', '.join(PARTS)}; with --trace, trace; "
        f"and with --tekton, throughput and compare (which is {', '.join(compare.FIGURES)})"
    )
    parser.add_argument("parts", nargs="*", help=f"{which}; by default all that can run")
    parser.add_argument("--repeat", type=int, default=3, help="how many tries a median is taken of")
    parser.add_argument("--tekton", type=Path, metavar="DIR", help="the real Tekton, as for `moorage try`")
    parser.add_argument("--trace", type=Path, metavar="CSV", help=f"builds, with columns {', '.join(trace.COLUMNS)}")
    parser.add_argument("--seed", type=int, default=1, help="of a comparison's first try")
    parser.add_argument("--chart", type=Path, default=Path("comparison.svg"), help="where the comparisons are drawn")
    parser.add_argument("--fetch", action="store_true", help="only fetch the control plane, which --tekton cannot")
    arguments = parser.parse_args()
    available = PARTS | (with_tekton(arguments.tekton, arguments.seed) if arguments.tekton else {})
    if arguments.trace:
        available["trace"] = partial(trace.measure, trace.read(arguments.trace))
    names = [name for part in arguments.parts for name in (compare.FIGURES if part == "compare" else [part])]
    if unknown := [name for name in names if name not in available]:
        parser.error(f"cannot run {', '.join(unknown)}. Choose {which}.")
    if arguments.repeat < 1:
        parser.error("--repeat must be 1 or more.")
    if arguments.chart.suffix not in (".svg", ".png") or not arguments.chart.parent.is_dir():
        parser.error(f"--chart {arguments.chart}: name an .svg or .png file in a folder that exists.")
    return arguments, {name: available[name] for name in names or available}


def main():
    arguments, parts = parse_arguments()
    if arguments.fetch:
        uvloop.run(fetch_binaries(DEFAULT_VERSION))
        return 0
    if arguments.tekton:
        RealTekton(arguments.tekton)  # A folder that will not do is refused before anything is measured.
        subprocess.run([sys.executable, "-m", "benchmarks", "--fetch"], check=True)
        isolate_network()
    medians, missed = {}, False
    for name, part in parts.items():
        figures, miss = report([part() for _ in range(1 if name in PLAYED_ONCE else arguments.repeat)])
        medians, missed = medians | figures, missed or miss
    if parts.keys() & compare.FIGURES.keys():
        # Importing it starts threads, after which no process can enter a user namespace.
        from benchmarks import chart

        chart.draw(medians, arguments.chart)
        print(f"The chart is in {arguments.chart}.")
    return missed


if __name__ == "__main__":
    try:
        sys.exit(main())
    except MoorageError as error:
        sys.exit(str(error))
