"""One cause of a run's wait or failure, with what would fix it."""

from collections.abc import Sequence

from msgspec import Struct

from moorage.cli.inspection.node_verdicts import Reason, Verdict, Want, having
from moorage.model.resources import PODS
from moorage.model.wording import listing
from moorage.placement.starts import Start


class Finding(Struct, rename="camel"):
    tasks: list[str]
    reason: str
    cause: str
    fixes: list[str] = []
    nodes: list[Verdict] = []
    scheduler_said: str = ""
    expected_start: Start | None = None

    @property
    def remedy(self) -> str:
        return self.fixes[0] if self.fixes else ""

    @property
    def message(self) -> str:
        """As the controller words a wait."""
        return f"{self.cause} {self.remedy}".strip()


def size_of(want: Want) -> str:
    return want.size.without(PODS).readable() or "a pod slot"


def fixes_for(want: Want, found: Sequence[Verdict]) -> list[str]:
    """From each node's reason, the smallest change first."""
    fixes = particular_fixes(found)
    if nodes := having(found, Reason.BUSY):
        fixes.insert(0, f"Wait for other runs on {listing('node', nodes)}, or cancel one.")
    if found and not having(found, Reason.NONE, Reason.CLAIM):
        fixes.append(f"Add a suitable node with room for {size_of(want)}, or lower the requests.")
    return fixes


def particular_fixes(found: Sequence[Verdict]) -> list[str]:
    """Those that only a look at each node shows, beside waiting and adding a node."""
    fixes = []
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
    return fixes
