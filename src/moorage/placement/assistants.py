"""With `--take-over`, Tekton still makes its Affinity Assistant's pods, and the webhook gates them too.

Each is sent to its group's node by `node.anchors`. Task pods that are made while Moorage is down keep their affinity
to it, and so stay with their run. One that has no such node waits behind its gate, where it holds no claim and no room.
"""

from moorage.model.pods import Pod
from moorage.model.tasks import Mode
from moorage.placement.node.assistants import is_repelled
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import RunState
from moorage.placement.state.phases import Has
from moorage.placement.state.steering import serves
from moorage.placement.state.view import UNSEEN_RUN_SECONDS, View
from moorage.placement.state.volumes import can_run
from moorage.placement.timers import Timer
from moorage.placement.writes import DeletePod, Ungate


def reconcile_assistant(view: View, pod: Pod, state: RunState | None, reconcile: Reconcile) -> None:
    """`state` is that of its run, where that is known."""
    if state is None:
        if reconcile.lasted(Timer.CACHE, pod.gated, seconds=UNSEEN_RUN_SECONDS):
            reconcile.writes.append(_let_go(view, pod, state))
        return
    group = next((group for group in state.groups if serves(pod, group)), None)
    placement = view.ledger.placements.get(group.id) if group else None
    is_followed = any(task.steered for task in state.pods)
    if placement and placement.group.anchor == pod and not is_repelled(view, pod, placement):
        return  # Its node's reconcile takes it back.
    # One of a parked group keeps no room either, unless a task follows it.
    if placement and placement.phase.has(Has.OLD_ANCHOR if is_followed else Has.HOLD):
        node = view.cluster.node_state(placement.node)
        is_misplaced = (
            pod.pinned != node.hostname or is_repelled(view, pod, placement) or view.is_in_the_way(pod, placement)
        )
        reconcile.writes += [DeletePod(pod)] if is_misplaced and not pod.gated else []
    elif state.mode is Mode.DISABLED or not view.settings.take_over or is_followed:
        reconcile.writes += [_let_go(view, pod, state)] if pod.gated else []
    elif not pod.gated and ((group and group.tasks) or state.run.uid in view.queue.of_run or view.is_in_the_way(pod)):
        # Its StatefulSet makes it again. One whose group is done may have the room that the run waits for.
        reconcile.writes.append(DeletePod(pod))


def _let_go(view: View, pod: Pod, state: RunState | None) -> Ungate:
    """To where its claim is in use, so that the tasks which follow it can mount that claim."""
    cluster = view.cluster
    claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims)
    attached = [(claim.namespace, claim.name) for claim in claims if claim and claim.access.attaches]
    folders = [state.folders[name] for name in pod.claims if name in state.folders] if state else []
    for name in (*folders, *(node for key in attached for node in view.ledger.wanted_on(key))):
        if can_run(cluster, pod, node := cluster.node_state(name)):
            return Ungate(pod, name, node.hostname)
    return Ungate(pod)
