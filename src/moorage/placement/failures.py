"""What to do differently after a write has failed. Its key is reconciled again in any case."""

from collections.abc import Iterable

from moorage.model.pods import Role
from moorage.placement.reasons import Reason
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.ledger import Placement
from moorage.placement.state.view import View
from moorage.placement.writes import (
    Failure,
    MakeAnchor,
    MakeHold,
    MakeScout,
    Nominate,
    Outcome,
    Record,
    ResizeHold,
    Ungate,
)


def adapt(view: View, failure: Failure, reconcile: Reconcile) -> None:
    write, said = failure.write, f"The API server said: {failure.message}"

    def warn(placements: Iterable[Placement], reason: Reason, what: str) -> None:
        for run in {placement.group.run.uid: placement.group.run for placement in placements}.values():
            reconcile.tell_once(Record(run, reason, f"{what} {said}"))

    def placements_of(write: Nominate | Ungate) -> list[Placement]:
        return [placement for placement in view.ledger.on_node[write.node] if write.pod.uid in placement.group.task_of]

    if isinstance(write, MakeAnchor):
        _anchor_failed(view, write, failure, said, reconcile)
    if failure.outcome is not Outcome.DENIED:
        return
    match write:
        case MakeScout():
            reconcile.deny(MakeScout, write.group)
            what = "Moorage could not create the pending pod that shows autoscalers what this run needs."
            reconcile.tell_once(Record(write.run, Reason.NO_SCOUT, f"{what} {said}"))
        case ResizeHold():
            # An earlier release's hold cannot be resized, and its RBAC does not allow it. Pieces still work.
            reconcile.deny(ResizeHold, write.pod.held_node)
        case Nominate() if write.node and write.pod.role is not Role.HOLD:
            reconcile.deny(Nominate, write.pod.uid)
            what = f"Pod {write.pod.name} goes to node {write.node} without a nomination, so its room is not kept."
            warn(placements_of(write), Reason.ROOM_NOT_HELD, what)
        case MakeHold() | Nominate() if write.node:
            reconcile.deny(MakeHold, write.node)
            warn(
                view.ledger.on_node[write.node],
                Reason.ROOM_NOT_HELD,
                f"Room on {write.node} is not held, so other pods can take it.",
            )
        case Ungate() if write.hostname:
            reconcile.deny(Ungate, write.pod.uid)
            what = (
                f"Pod {write.pod.name} is scheduled without a selector for node {write.node}, so it may run elsewhere."
            )
            warn(placements_of(write), Reason.NOT_PINNED, what)


def _anchor_failed(view: View, write: MakeAnchor, failure: Failure, said: str, reconcile: Reconcile) -> None:
    if write.assistant:
        if failure.outcome is Outcome.DENIED:
            reconcile.deny(Ungate, write.assistant.uid)
        return
    if failure.outcome is Outcome.UNSURE:
        return
    # The name is taken by an anchor whose creation got no answer, or else by a tenant's pod.
    reconcile.deny(MakeAnchor, f"{write.group} {write.node}")
    is_its_own = failure.outcome is Outcome.STALE and write.group in view.unanswered_anchors
    if not (is_its_own or "quota" in failure.message):
        what = f"The run goes on without an anchor pod, so an autoscaler may remove node {write.node} between tasks."
        reconcile.tell_once(Record(write.run, Reason.NO_ANCHOR, f"{what} {said}"))
