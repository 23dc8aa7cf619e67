"""`python -m tests.simulation 10000` plays that many seeds, and `--trace SEED` tells the story of one."""

import argparse
import multiprocessing
import sys

from tests.simulation.facts import Broken
from tests.simulation.history import case_of, play
from tests.simulation.planted import BUGS
from tests.simulation.tally import Tally

MANY, LEAST_UNEXCUSED = 10_000, 0.7
"""From this many seeds on, it also fails if too few runs could have failed it, or if a timer was never reached."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("count", type=int, nargs="?", default=1000)
parser.add_argument("--first", type=int, default=0)
parser.add_argument("--jobs", type=int, default=1)
parser.add_argument("--trace", type=int, metavar="SEED")
parser.add_argument("--plant", choices=BUGS, help="see which histories notice this bug")
arguments = parser.parse_args()


def introduce(case):
    print(case.settings, f"quota={case.quota} autoscaler={case.autoscaler} lag={case.lag}")
    print(f"other pods: {case.residents + case.batch}, attach limits: {case.attach_limits}")
    print(f"assistant: {case.assistant}, opted in: {sorted(case.opted_in)}, afterwards: {case.afterwards}")
    print(case.storage, f"envy={case.envy}")
    for node in case.nodes:
        print(node.name, node.allocatable, list(node.labels.values()))
    for run in case.runs:
        times = f"at={run.at:.0f} timeouts={run.timeout} {run.timeouts}"
        print(run.name, run.namespace, run.mode, f"priority={run.priority}", run.templates, times, run.helper)
        for task, guess in zip(run.tasks, run.predicted, strict=True):
            claims = [f"{claim.name}:{claim.access.name}" for claim in task.claims]
            where, wrong = task.constraints.node_selector, "" if task == guess else "mispredicted"
            print(f"  {task.name} x{task.pods} after {task.after}: {task.requests} {claims} {where} {wrong}", end="")
            earlier = [lesson.tasks[task.name].samples[0].memory for lesson in case.taught_of(run)]
            print(f" {run.seconds[task.name]:.0f} s, uses {run.memory[task.name]}, before {earlier}")


tracing = arguments.trace is not None
seeds = [arguments.trace] if tracing else range(arguments.first, arguments.first + arguments.count)
if tracing:
    introduce(case_of(arguments.trace))
if arguments.plant:
    BUGS[arguments.plant].planted().start()


def outcome(seed):
    try:
        return play(seed, print if tracing else None).tally
    except Broken as error:
        print(error, flush=True)
        return None


broken, tally = 0, Tally()
with multiprocessing.get_context("fork").Pool(arguments.jobs) as pool:
    for each in map(outcome, seeds) if arguments.jobs == 1 else pool.imap_unordered(outcome, seeds, 10):
        broken += each is None
        tally.add(each or Tally())
print(f"{len(seeds)} histories, {broken} with a broken promise")
print(tally)
is_too_kind = len(seeds) >= MANY and (tally.unexcused <= LEAST_UNEXCUSED or tally.unreached)
sys.exit(bool(broken or is_too_kind))
