"""Why a group has no node: the cause and the remedy.

A message is sent again whenever its text changes, so none has a figure that moves with the cluster's load. None names
an object of another namespace.
"""

from collections import Counter
from collections.abc import Iterable
from itertools import islice

from moorage.model.pods import Pod
from moorage.model.resources import PODS, SLOT
from moorage.model.selectors import ANYWHERE
from moorage.model.tasks import Task
from moorage.model.wording import learned_size, listing, tasks_named
from moorage.placement.admission.request import has_node
from moorage.placement.reasons import UNTIL_MEMORY_IS_FREE, Reason, Wait
from moorage.placement.state.fit import Cause, Needs, misfit, shortage
from moorage.placement.state.groups import GroupState
from moorage.placement.state.neighbours import Skew
from moorage.placement.state.node import NodeState
from moorage.placement.state.queue import Request
from moorage.placement.state.steering import node_rules
from moorage.placement.state.view import View

LISTED = 3
SURVEYED = 200


def diagnose(view: View, group: GroupState, request: Request) -> Wait:
    size, tasks = request.size.without(PODS), tasks_named(request.tasks)
    room = f"room for {size}" if size else "free pod slots"
    if not request.may_borrow:
        return Wait(Reason.WAITING_FOR_AUTOSCALER, f"No node has {room} for {tasks}. The autoscaler was asked for one.")
    if not request.viable:
        for task in request.tasks:
            if not has_node(view, group, task, request.first):
                return _without_a_node(view, group, task, request.first)
        remedy = "Add one, or lower the requests."
        return Wait(Reason.NO_SUITABLE_NODE, f"No node suits {tasks} together and can have {room}. {remedy}")
    suitable = map(view.cluster.node_state, view.search.suitable(request.needs))
    roomy = (node.name for node in suitable if request.size.fits(node.pool))
    if group.isolated and all(view.ledger.isolation_bars(group, name) for name in roomy):
        remedy = "It starts when one ends, or add a node."
        return Wait(
            Reason.ISOLATED,
            f"This run needs a node to itself, and every suitable node has another isolated run. {remedy}",
        )
    for claim in request.claims:
        for node in view.ledger.wanted_on((group.run.namespace, claim)):
            cause = f"Claim {claim} is in use on node {node}, which has no {room} for {tasks}."
            return Wait(Reason.NO_ROOM, f"{cause} The run goes on when other tasks there end.")
    remedy = "The run goes on when other tasks end, or add a node."
    return Wait(Reason.NO_ROOM, f"No suitable node has {room} for {tasks}. {remedy}")


def diagnose_size(group: GroupState, request: Request, wait: Wait, is_the_cause: bool) -> Wait:
    """`wait` is what the requests alone say."""
    size = learned_size(group.run, request.tasks)
    if wait.reason is Reason.WAITING_FOR_AUTOSCALER:
        return Wait(wait.reason, f"{size} No node has room for that. The autoscaler was asked for one.")
    if not is_the_cause:
        return wait
    return Wait(Reason.LEARNED_SIZE, f"{size} The nodes that are large enough are busy. {UNTIL_MEMORY_IS_FREE}")


def diagnose_skew(view: View, group: GroupState, request: Request, skew: Skew) -> Wait | None:
    """For a group that a node has room for, where its waiting pod would break a spread constraint."""
    if request.first.constraints.spread and request.viable:
        for name in view.search.with_spare(request.needs, request.size + request.overhead, roomiest_first=True):
            if key := skew.broken_on(name):
                task = group.task(request.first).pipeline_task
                cause = f"On the nodes with room, task {task} would break its topology spread constraint on {key}."
                return Wait(Reason.UNSCHEDULABLE, f"{cause} It starts when other pods end, or relax the constraint.")
    return None


def _without_a_node(view: View, group: GroupState, task: Task, first: Pod) -> Wait:
    if has_node(view, group, task, first, in_use=False):
        return _claims_in_use(view, group, task, first)
    cluster, name, reach = view.cluster, task.pipeline_task, view.reach(group, task.claims)
    bound = {c.name: where for c in task.claims if (where := view.reach(group, [c])) != ANYWHERE}
    if not reach.satisfiable:
        places = "; ".join(f"{claim} needs {where}" for claim, where in bound.items())
        cause = f"Task {name} mounts volumes that no node can reach: {places}."
        return Wait(Reason.CLAIMS_APART, f"{cause} Make a new claim beside the other.")
    nodes = (node for node in cluster.nodes.values() if misfit(node, Needs(volumes=reach)) is None)
    survey = _survey(nodes, task, first)
    if node_rules(cluster, group) and view.search.could_ever_fit(
        Needs(frozenset([task.constraints]), reach), task.requests + SLOT, first
    ):
        cause = f"Task {name} fits only nodes that the selector or the tolerations of Tekton's assistant rule out."
        return Wait(Reason.NO_SUITABLE_NODE, f"{cause} Add a node that suits both, or change its pod template.")
    if bound:
        cause = f"Task {name} can only run where {reach}, for {listing('claim', bound)}, and there {survey}."
        remedy = "Bring a suitable node back there, or run again with a new claim."
        return Wait(Reason.VOLUME_CANNOT_MOVE, f"{cause} {remedy}")
    remedy = "Add a suitable node, or change the task."
    return Wait(Reason.NO_SUITABLE_NODE, f"No node can run task {name}: {survey}. {remedy}")


def _claims_in_use(view: View, group: GroupState, task: Task, first: Pod) -> Wait:
    namespace, name = group.run.namespace, task.pipeline_task
    uses = [
        (claim.name, node, user)
        for claim in task.claims
        if claim.access.attaches
        for node, user in sorted(view.ledger.wanted_on((namespace, claim.name)).items())
    ]
    where = ", and ".join(f"{claim} is in use on node {node} by {user}" for claim, node, user in uses[: LISTED + 1])
    if len({node for _, node, _ in uses}) != 1:
        cause = f"Task {name} needs its claims on one node, but {where}."
        return Wait(Reason.CLAIMS_APART, f"{cause} It starts when one of them is no longer in use.")
    why = _why_never(view.cluster.node_state(uses[0][1]), task, first) or "cannot reach the task's other volumes"
    return Wait(
        Reason.CLAIM_IN_USE, f"Claim {where}, and that node {why}. Task {name} starts when no other pod uses the claim."
    )


def _why_never(node: NodeState, task: Task, like: Pod) -> str:
    """Why the task could not run there even after all other tasks, as a phrase that follows the node's name."""
    size = task.requests + SLOT
    found = misfit(node, Needs(frozenset([task.constraints])), size, node.pool_for(like))
    if found is None:
        return "" if node.hostname else "has no label kubernetes.io/hostname"
    if found.cause is Cause.TOO_SMALL:
        return f"has only {shortage(size, found.room)}"
    return found.rule or f"has too little left beside its other pods for {task.requests or 'one more pod'}"


def _survey(nodes: Iterable[NodeState], task: Task, like: Pod) -> str:
    """The commonest reasons why these nodes do not do."""
    whys = {node.name: why for node in islice(nodes, SURVEYED) if (why := _why_never(node, task, like))}
    example = {why: name for name, why in sorted(whys.items(), reverse=True)}
    common = sorted(Counter(whys.values()).items(), key=lambda item: (-item[1], item[0]))[:LISTED]
    parts = [f"node {example[why]} {why}" + (", like others" if count > 1 else "") for why, count in common]
    return "; ".join(parts) or "there is no node"
