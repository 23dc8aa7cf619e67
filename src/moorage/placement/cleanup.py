"""What a run needs apart from a node: pods let go or cleared away, and TaskRuns woken."""

from moorage.model.assistant import is_assistant
from moorage.model.pods import Pod, Role
from moorage.model.tasks import Access, Mode
from moorage.placement.backoff import Attempt
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.groups import UNKNOWN_KIND, RunState
from moorage.placement.state.quotas import quota_shortfalls
from moorage.placement.state.view import View
from moorage.placement.timers import Timer
from moorage.placement.writes import DeletePod, Ungate, Wake


def clean_up(view: View, state: RunState, reconcile: Reconcile) -> None:
    _clear_pods(view, state, reconcile)
    strays = (anchor for anchor in state.anchors if anchor.group not in view.ledger.placements and not anchor.deleting)
    reconcile.writes += map(DeletePod, strays)
    _wake_task_runs(view, state, reconcile)
    _take_back_assistants(view, state, reconcile)


def clear_probe(view: View, uid: str, reconcile: Reconcile) -> None:
    """Whoever makes a probe deletes it, unless a request fails or they are killed."""
    pod = view.cluster.probes.get(uid)
    is_left_behind = reconcile.lasted(Timer.STRAY_PROBE, pod and not pod.deleting)
    if pod and is_left_behind:
        reconcile.writes.append(DeletePod(pod))


def _clear_pods(view: View, state: RunState, reconcile: Reconcile) -> None:
    runs = view.cluster.runs
    ungrouped = {pod.uid for pod in state.ungrouped}
    placed = {pod.uid for placement in view.ledger.of_run[state.run.uid] for pod in placement.group.pods}
    # A pod whose run has not been seen yet may turn out to be in a group.
    is_unseen = state.run.kind == UNKNOWN_KIND and any(pod.gated for pod in state.ungrouped)
    awaits_its_run = view.wait_for_cache(state.run, is_unseen, reconcile)
    for pod in state.pods:
        if pod.node or pod.deleting:
            continue
        if _has_the_wrong_placer(view, state, pod):
            # Tekton makes it again, and the webhook then decides afresh.
            is_urgent = not pod.steered or state.run.uid in view.ledger.of_run
            if reconcile.lasted(Timer.CACHE if is_urgent else Timer.POD_REFUSED, True, pod.uid):
                reconcile.writes.append(DeletePod(pod, if_unchanged=True))
            continue
        if not (pod.gated or pod.pinned):
            continue
        if pod.uid in placed and (pod.nominated or pod.pinned):
            continue  # It may stand in for a hold, so its node's reconcile takes it back.
        if (pod.owner in runs and runs[pod.owner].done) or (pod.pinned and pod.uid not in ungrouped):
            reconcile.writes.append(DeletePod(pod, if_unchanged=True))
        elif pod.gated and pod.uid in ungrouped and not awaits_its_run:
            reconcile.writes.append(Ungate(pod))


def _has_the_wrong_placer(view: View, state: RunState, pod: Pod) -> bool:
    """Whether it has lost its affinity to an assistant in a run that Moorage has since left, or is stuck with it
    in a run that is Moorage's."""
    record = view.cluster.runs.get(pod.owner)
    if record is None or record.done or not record.steered:
        return False
    if pod.steered:
        return view.settings.take_over and bool(pod.refused) and state.mode is not Mode.DISABLED
    return pod.gated and state.mode is Mode.DISABLED


def _take_back_assistants(view: View, state: RunState, reconcile: Reconcile) -> None:
    """One that was placed while Moorage was down can keep a claim where the run cannot go on. Its StatefulSet makes it
    again, and the webhook then gates it."""
    cluster = view.cluster
    if not view.settings.take_over or any(pod.steered for pod in state.pods):
        return
    for group in state.groups:
        queued = view.queue.waiting.get(group.id)
        keys = dict.fromkeys((pod.namespace, name) for pod in group.waiting for name in pod.claims)
        for key in keys:
            locks_out = key in cluster.claims and cluster.claims[key].access is Access.ONE_POD
            others = (pod for pod in cluster.claim_holders[key] if pod.role is Role.OTHER and is_assistant(pod.labels))
            for pod in (pod for pod in others if cluster.run_of_assistant(pod) == state.run.uid):
                reconcile.poll(reconcile.wall)
                if reconcile.lasted(Timer.BLOCKED, locks_out or (queued and not queued.viable), pod.uid):
                    reconcile.writes.append(DeletePod(pod))


def _wake_task_runs(view: View, state: RunState, reconcile: Reconcile) -> None:
    """Tekton sleeps for a minute after a quota refuses a pod, unless the TaskRun changes."""
    for task_run, task in state.over_quota:
        has_room = not any(quota_shortfalls(view.cluster.quotas[state.run.namespace], task))
        if has_room and not reconcile.paused(Attempt.REQUEUE, task_run.uid):
            reconcile.back_off(Attempt.REQUEUE, task_run.uid)
            reconcile.writes.append(Wake(task_run))
