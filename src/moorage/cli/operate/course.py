"""A run's course in words and in a table, for the terminal and for the page."""

from collections.abc import Iterator

from moorage.cli.inspection.course import TaskCourse
from moorage.cli.inspection.explain import Explanation
from moorage.cli.operate.sizes import readable
from moorage.model.times import format_duration

HEADINGS = ("TASK", "RESULT", "NODE", "WAITED", "FOR", "RAN", "USUALLY", "MEMORY", "USUALLY")


def row_of(task: TaskCourse) -> tuple[str, ...]:
    has_run = task.seconds is not None
    return (
        task.task + (f" #{task.attempt}" if task.attempt > 1 else ""),
        task.result.value,
        task.node or ("?" if has_run else "-"),
        format_duration(task.waited_seconds),
        task.waited_for or "-",
        "-" if task.seconds is None else format_duration(task.seconds),
        format_duration(task.usual_seconds) if task.usual_seconds else "?",
        readable(task.memory) or ("?" if has_run else "-"),
        readable(task.usual_memory) or "?",
    )


def where_the_time_went(found: Explanation) -> Iterator[str]:
    if spent := found.time:
        total, running, waiting, other = map(format_duration, (spent.total, spent.running, spent.waiting, spent.other))
        rest = f"For {waiting} one waited while none ran, and for {other} none was due."
        yield f"Of {total}, tasks ran for {running}. {rest}"
    yield from found.stands_out
