"""One cause of a run's wait, with what would fix it."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.cli.inspection.node_verdicts import Reason, Verdict, Want, having
from moorage.model.resources import PODS
from moorage.model.wording import listing


class Finding(Struct, rename="camel"):
    tasks: list[str]
    reason: str
    cause: str
    fixes: list[str] = []
    nodes: list[Verdict] = []
    scheduler_said: str = ""


def size_of(want: Want) -> str:
    return want.size.without(PODS).readable() or "a pod slot"


def fixes_for(want: Want, found: Sequence[Verdict]) -> list[str]:
    """From each node's reason, the smallest change first."""
    fixes = []
    if nodes := having(found, Reason.BUSY):
        fixes.append(f"Wait for other runs on {listing('node', nodes)}, or cancel one.")
    if nodes := having(found, Reason.TAKEN):
        fixes.append(f"Move other pods off {listing('node', nodes)}.")
    if having(found, Reason.CLAIM):
        fixes.append("Let the pod that has the claim end, or give this run a claim of its own.")
    if nodes := having(found, Reason.VOLUME):
        fixes.append(f"Start the run again with a new claim, which can be made for {listing('node', nodes)}.")
    unsuited = [each for each in found if each.reason is Reason.UNSUITED]
    for sign, fix in (
        ("is cordoned", "Uncordon {}."),
        ("is not ready", "Repair {}."),
        ("has the taint", "Tolerate the taint of {} in the run's pod template."),
        ("does not match", "Correct the run's node selector or affinity, or label {} to match."),
    ):
        if nodes := [each.node for each in unsuited if each.why.startswith(sign)]:
            fixes.append(fix.format(listing("node", nodes)))
    if found and not having(found, Reason.NONE, Reason.CLAIM):
        fixes.append(f"Add a suitable node with room for {size_of(want)}, or lower the requests.")
    return fixes
