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
        said = [f"Of {format_duration(spent.total)}, tasks ran for {format_duration(spent.running)}."]
        if spent.waiting:
            said.append(f"The run spent {format_duration(spent.waiting)} only waiting for a task to start.")
        if spent.other:
            said.append(f"For {format_duration(spent.other)}, Tekton had no task to start.")
        yield " ".join(said)
    yield from found.stands_out
