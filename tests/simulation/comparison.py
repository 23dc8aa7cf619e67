"""Promise 6: a run that would finish under Tekton's assistant finishes under Moorage.

The scheduler breaks ties at random, so "would finish" means in each of several plays. An excuse comes from what
happened to the run itself, and is counted whether or not the run needed it. None excuses a wait of Moorage's making,
which `waits` and `passing` judge.
"""

import json
import random

from moorage.model.resources import NOTHING, SLOT, Resources
from moorage.model.selectors import HOSTNAME
from tests.simulation.delays import SHARE
from tests.simulation.facts import peak, require
from tests.simulation.kubernetes import reaches, suits
from tests.simulation.stage import Stage

PLAYS = 20
ENDINGS = {"cancel", "delete_run"}


def compare(simulation, make_case, seed):
    """`make_case` gives the same case anew each time."""

    def under_assistant(serial):
        stage = Stage(make_case(), random.Random(f"assistant {seed} {serial}"), None)
        # A run that finishes only by one point of a node's score has been lucky.
        stage.scheduler.noise = 1 if serial else 0
        stage.furnish()
        stage.begin()
        stage.wait_for_the_end()
        return stage

    first = under_assistant(0)
    ours, theirs = simulation.succeeded(), first.succeeded()
    # A user does not end the same runs in both plays, so those histories would tilt the count.
    if not (simulation.case.fickle or ENDINGS.intersection(mishap for _, mishap in simulation.case.mishaps)):
        simulation.tally.runs.update(played=len(simulation.runs), moorage=len(ours), assistant=len(theirs))
    excuses = {uid: _excuse(simulation, run, first.runs[uid]) for uid, run in simulation.runs.items()}
    for uid, why in excuses.items():
        simulation.facts.excuse(simulation.runs[uid], why)
    lost = {uid for uid in theirs - ours if not excuses[uid]}
    for serial in range(1, PLAYS):
        if lost:
            lost &= under_assistant(serial).succeeded()
    for uid in sorted(lost):
        require(False, f"6: {simulation.runs[uid].case.name} finishes under the assistant, but not under Moorage")


def _excuse(simulation, run, under_assistant):
    case, facts = simulation.case, simulation.facts
    if run.cancelled or run.deleted:
        return "its user ended it"
    # Beside the assistant, a pod that misses the gate still follows its run.
    if run.uid in facts.slipped - facts.foreign and not case.settings.take_over:
        return "no replica answered the gate"
    if under_assistant.succeeded and under_assistant.share_of_timeout > 1 - SHARE:
        return "it needs more than nine tenths of its timeout"
    if run in simulation.promises.evictions.unforeseen and not run.succeeded:
        return "it was evicted for memory that was not known, or could not be waited for"
    # A mishap that is cued by a task comes at another moment in each play, and Moorage has no say in such a run.
    if run.uid in facts.foreign and run.was_stranded:
        return "the cluster changed under it"
    # A run that was delayed by no more than its budget has the time to finish, whatever went on around it.
    if not (facts.delays.has_overstayed(run) or run.was_slowed):
        return ""
    if any(when < run.ended and _matters(simulation, run, node) for node, when in facts.changed.values()):
        return "the cluster changed under it"
    if _is_out_of_reach(simulation, run) or _was_led_away(simulation, run):
        return "another run has its shared claim"
    beside = [other for other in simulation.runs.values() if other.began < run.ended and run.began < other.ended]
    if len(beside) > 1 and any(len(_homes(case, each)) < len(beside) for each in beside):
        return "runs compete"
    if _met_the_other_placer(simulation, run):
        return "Moorage and the assistant chose one node at the same moment"
    return ""


def _matters(simulation, run, node):
    """Whether the run has used the node, or could have finished there."""
    fits = all(suits(node, task.constraints) and task.requests.fits(node.allocatable) for task in run.case.tasks)
    return fits or node.name in simulation.facts.nodes_of[run]


def _is_out_of_reach(simulation, run):
    """Whether a run that was over before it began has had a shared volume made where it cannot go."""
    world, namespace = simulation.world, run.case.namespace
    earlier = (each for each in simulation.runs.values() if each.case.namespace == namespace and each.ended < run.began)
    made = set().union(*map(_claims_of, earlier))

    def is_cut_off(task):
        claims = made.intersection(claim.name for claim in task.claims)
        nodes = [n for n in world.nodes.values() if suits(n, task.constraints) and task.requests.fits(n.allocatable)]
        return nodes and not any(reaches(world, node, namespace, claims) for node in nodes)

    return any(map(is_cut_off, run.case.tasks))


def _was_led_away(simulation, run):
    """Whether it began while Moorage was gone, and Tekton's assistant went where a volume that an earlier run has had
    made cannot follow. That assistant does not mount shared claims, so the scheduler knows nothing of them."""
    world, namespace = simulation.world, run.case.namespace
    if not any(start <= run.began < end for start, end in simulation.facts.outages):
        return False
    earlier = (each for each in simulation.runs.values() if each.case.namespace == namespace and each.began < run.began)
    shared = set().union(*map(_claims_of, earlier)) & _claims_of(run)
    names = (pod.node for pod in world.pods.values() if simulation.assistants.run_of(pod) is run)
    return any(not reaches(world, world.nodes[name], namespace, shared) for name in names if name in world.nodes)


def _claims_of(run):
    return {claim.name for task in run.case.tasks for claim in task.claims}


def _met_the_other_placer(simulation, run):
    """Neither sees the other's choice until its pod is bound, which takes as long as a volume does."""
    foreign, nodes = simulation.facts.foreign, simulation.facts.nodes_of
    others = (other for other in simulation.runs.values() if (other.uid in foreign) != (run.uid in foreign))
    unseen = 1.5 + 1.5 * simulation.case.storage.provision
    return any(abs(other.began - run.began) < unseen and nodes[other] & nodes[run] for other in others)


def _homes(case, run):
    """The nodes that could hold the run's peak, whatever the pods that are not Tekton's do. Under a hard spread
    constraint, the nodes of one domain count as one, since runs there wait for each other."""
    tasks = [task for task in run.case.tasks for _ in range(task.pods)]
    whole = peak(run, tasks) + SLOT + (run.case.helper.size if run.case.helper else NOTHING)

    def will_do(node):
        others = Resources.total(room for name, room, _ in (*case.residents, *case.batch) if name == node.name)
        fits = whole.fits(node.allocatable - others) and all(suits(node, task.constraints) for task in tasks)
        return fits and case.attach_limits.get(node.name) != 0

    keys = {rule["topologyKey"] for task in tasks for rule in json.loads(task.constraints.spread or "[]")}
    homes = [node for node in case.nodes if will_do(node)]
    return min(({node.labels[key] for node in homes} for key in keys | {HOSTNAME}), key=len)
