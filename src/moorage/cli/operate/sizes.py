"""What `sizes` prints for people."""

from moorage.cli.inspection.sizes import Forgotten, Sizes, TaskSize
from moorage.cli.inspection.suggestions import Suggestions
from moorage.cli.operate.layout import Lines, hanging, table
from moorage.cli.output import as_yaml, one_line
from moorage.model.quantity import parse_quantity
from moorage.model.sizes import MI
from moorage.model.times import format_duration
from moorage.model.wording import listed, mebibytes

_HEADINGS = ("PIPELINE", "TASK", "RUNS", "MEMORY", "TYPICAL", "REQUEST", "LIMIT", "CPU", "REQUEST", "TIME")


def lines(found: Sizes, namespace: str | None) -> Lines:
    if found.tasks:
        has_sources = any(task.source for task in found.tasks)
        rows = [("NAMESPACE", *_HEADINGS, "SOURCE"), *map(_row, found.tasks)]
        yield from table([row[bool(namespace) : None if has_sources else -1] for row in rows])
        if any(task.memory is None for task in found.tasks):
            yield ""
            yield from hanging("", "? was not seen. The metrics API misses tasks that last less than half a minute.")
    else:
        where = f" in namespace {namespace}" if namespace else ""
        yield from hanging("", f"Nothing has been learned{where}. Moorage learns from each of its runs that ends.")
    if found.damaged:
        remedy = "The pipeline's next run replaces it, or pass its name with --forget."
        yield from hanging("", f"A record cannot be read: {listed(found.damaged)}. {remedy}")


def _row(task: TaskSize) -> tuple[str, ...]:
    return (
        task.namespace,
        task.pipeline,
        task.task,
        str(task.runs),
        *(readable(amount) or "?" for amount in (task.memory, task.typical_memory)),
        *(readable(amount) or "-" for amount in (task.requests.memory, task.memory_limit)),
        task.cpu or "?",
        task.requests.cpu or "-",
        format_duration(task.seconds) if task.seconds else "?",
        task.source or "",
    )


def readable(memory: str | None) -> str:
    return mebibytes(parse_quantity(memory) // MI) if memory else ""


def suggestions(found: Suggestions) -> Lines:
    """YAML with a document for each pipeline, and all else in comments."""
    if not found.pipelines:
        yield "# Nothing has been learned. Moorage learns from each of its runs that ends."
    for number, each in enumerate(found.pipelines):
        if number:
            yield "---"
        source = f", from {each.source}" if each.source else ""
        yield "# " + one_line(f"For the runs of {each.pipeline} in namespace {each.namespace}{source}.")
        yield from ("# " + one_line(f"{remark.task}: {remark.flag}: {remark.message}") for remark in each.remarks)
        yield as_yaml({"spec": each.spec})


def forgotten(done: Forgotten) -> Lines:
    yield from hanging("", f"Forgot {listed(done.forgotten)}. Runs in flight keep the sizes that they have.")
