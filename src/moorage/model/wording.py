"""Counts and lists as they read in a sentence."""

from collections.abc import Iterable, Mapping, Sequence

from moorage.model.pods import Pod
from moorage.model.runs import RunRecord
from moorage.model.tasks import Claim, Task


def claim_name(claim: Claim) -> str:
    """A template's claim has no name that its user would know."""
    return f"workspace {claim.workspace}" if claim.workspace else f"claim {claim.name}"


def counted(count: int, noun: str) -> str:
    if count == 1:
        return f"1 {noun}"
    if noun.endswith("y") and noun[-2:-1] not in "aeiou":
        return f"{count:,} {noun[:-1]}ies"
    return f"{count:,} {noun}{'es' if noun.endswith('s') else 's'}"


def listed(items: Sequence[str], most: int = 5) -> str:
    """`a, b and c`. Beyond `most`, the rest is counted."""
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def by_reason(reasons: Mapping[str, str], most: int) -> list[tuple[str, str]]:
    """From each node's reason, the commonest reasons with their nodes. Beyond `most`, the rest is counted."""
    nodes: dict[str, list[str]] = {}
    for node, reason in reasons.items():
        nodes.setdefault(reason, []).append(node)
    ranked = sorted(nodes.items(), key=lambda entry: -len(entry[1]))
    lines = [(listed(names, most=3), reason) for reason, names in ranked[:most]]
    if rest := sum(len(names) for _, names in ranked[most:]):
        lines.append((counted(rest, "more node"), "for other reasons"))
    return lines


def listing(noun: str, names: Iterable[str]) -> str:
    """`task a`, `tasks a and b`, or `tasks a, b, c and 4 more`."""
    names = list(dict.fromkeys(names))
    return f"{noun}{'s' * (len(names) > 1)} {listed(names, 4)}"


def tasks_named(tasks: Sequence[Task]) -> str:
    return listing("task", (task.pipeline_task for task in tasks))


def scheduler_said(pod: Pod) -> str:
    """The scheduler's reason, without its second part, which is about preemption."""
    said = pod.refused.partition(" preemption:")[0].partition(" no new claims")[0].strip()
    return said and f"{said.rstrip('.,')}."


def mebibytes(amount: int) -> str:
    """Such as `6.6Gi`."""
    return f"{amount / 1024:.1f}Gi".replace(".0", "") if amount >= 1024 else f"{amount}Mi"


def learned_size(run: RunRecord, tasks: Iterable[Task]) -> str:
    """A sentence on the largest of their sizes, and on where it came from. Empty where none matters."""
    sized = (task for task in tasks if task.size.exceeds(task.requests["memory"]))
    if (task := max(sized, key=lambda task: task.size.likely, default=None)) is None:
        return ""
    runs = f"{counted(task.size.runs, 'run')} of {run.subject.pipeline}" if run.subject and task.size.runs else ""
    use = f"Task {task.pipeline_task} is expected to use up to {mebibytes(task.size.likely)} of memory"
    return f"{use}, as learned from {runs or 'its last attempt'}."
