"""Promise 6: a run that would finish under Tekton's assistant finishes under Moorage.

The scheduler breaks ties at random, so "would finish" means in each of several plays. Runs compete where they cannot
each have a node for their peak, or a zone where they are spread over zones. Which of them then runs out of time depends
on the order, so a loss is only counted, and `waits` makes sure that no wait of Moorage's own is behind it.
"""

import json
import random

from moorage.model.resources import SLOT, Resources
from moorage.model.selectors import HOSTNAME
from tests.simulation.facts import peak, require
from tests.simulation.kubernetes import suits
from tests.simulation.stage import Stage

PLAYS = 20
UNSETTLING = {"rival", "urgent_pod", "cordon", "drain", "taint", "lose_node"}
ENDINGS = {"cancel", "delete_run"}


def compare(simulation, make_case, seed):
    """`make_case` gives the same case anew each time."""

    def finished_under_assistant(serial):
        stage = Stage(make_case(), random.Random(f"assistant {seed} {serial}"), None)
        stage.furnish()
        stage.begin()
        stage.wait_for_the_end()
        return stage.succeeded()

    ours, theirs = simulation.succeeded(), finished_under_assistant(0)
    # A user does not end the same runs in both plays, so those histories would tilt the count.
    if not (simulation.case.fickle or ENDINGS.intersection(mishap for _, mishap in simulation.case.mishaps)):
        simulation.tally.runs.update(played=len(simulation.runs), moorage=len(ours), assistant=len(theirs))
    lost = theirs - ours
    for serial in range(1, PLAYS):
        if lost:
            lost &= finished_under_assistant(serial)
    for uid in theirs:
        if uid in ours or uid in lost:
            run = simulation.runs[uid]
            excuse = _excuse(simulation, run) if uid in lost else ""
            simulation.tally.count("runs that the assistant finishes", excuse)
            require(uid in ours or excuse, f"6: {run.case.name} finishes under the assistant, but not under Moorage")


def _excuse(simulation, run):
    case = simulation.case
    if run.cancelled or run.deleted:
        return "its user ended it"
    # Beside the assistant, a pod that misses the gate still follows its run.
    if run.uid in simulation.facts.slipped - simulation.facts.foreign and not case.settings.take_over:
        return "no replica answered the gate"
    if case.envy or UNSETTLING.intersection(mishap for _, mishap in case.mishaps):
        return "the cluster changed under it"
    if len(case.runs) > 1 and any(len(_homes(case, each)) < len(case.runs) for each in simulation.runs.values()):
        return "runs compete"
    if _met_the_other_placer(simulation, run):
        return "Moorage and the assistant chose one node at the same moment"
    return ""


def _met_the_other_placer(simulation, run):
    """Neither sees the other's choice until its pod is bound, which takes as long as a volume does."""
    foreign, nodes = simulation.facts.foreign, simulation.facts.nodes_of
    others = (other for other in simulation.runs.values() if (other.uid in foreign) != (run.uid in foreign))
    return any(abs(other.began - run.began) < 1.5 and nodes[other] & nodes[run] for other in others)


def _homes(case, run):
    """The nodes that could hold the run's peak, whatever the pods that are not Tekton's do. Under a hard spread
    constraint, the nodes of one domain count as one, since runs there wait for each other."""
    tasks = [task for task in run.case.tasks for _ in range(task.pods)]
    whole = peak(run, tasks) + SLOT

    def will_do(node):
        others = Resources.total(room for name, room, _ in (*case.residents, *case.batch) if name == node.name)
        fits = whole.fits(node.allocatable - others) and all(suits(node, task.constraints) for task in tasks)
        return fits and case.attach_limits.get(node.name) != 0

    keys = {rule["topologyKey"] for task in tasks for rule in json.loads(task.constraints.spread or "[]")}
    homes = [node for node in case.nodes if will_do(node)]
    return min(({node.labels[key] for node in homes} for key in keys | {HOSTNAME}), key=len)
