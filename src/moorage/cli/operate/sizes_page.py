"""The page of `moorage sizes --report`: each task's use over its runs, beside its request and its limit."""

from collections.abc import Callable, Iterator, Sequence

from moorage.cli.inspection.suggestions import flags_of
from moorage.cli.pages.markup import Content, Html, listing, page, tag
from moorage.kube.histories import read_record
from moorage.model.errors import Manifest
from moorage.model.samples import Record, Sample, Seen, TaskHistory
from moorage.model.sizes import Size
from moorage.model.times import format_duration, format_time
from moorage.model.wording import counted, mebibytes

_KINDS = {Seen.PEAK: "task", Seen.AT_LEAST: "held", Seen.RAN_OUT: "failed"}
_MEANINGS = {"task": "Used", "held": "At least this much", "failed": "Ran out of memory"}
_LAST_DAY = 253402300799
"""A stamp that was edited by hand may lie beyond the calendar."""


def as_html(objects: Sequence[Manifest], namespace: str | None) -> str:
    records = [(obj["metadata"], read_record(obj)) for obj in objects]
    where = f"namespace {namespace}" if namespace else "all namespaces"
    about = f"{counted(len(records), 'pipeline')}. Each column is one run, and the newest is on the right."
    keys = [tag("span", tag(f"i.{kind}"), meaning) for kind, meaning in _MEANINGS.items()]
    keys += (tag("span", tag(f"i.mark.{kind}"), kind.capitalize()) for kind in ("request", "limit"))
    whole = sorted(((m, r) for m, r in records if r), key=lambda each: (each[0]["namespace"], each[1].pipeline))
    damaged = [f"{meta['namespace']}/{meta['name']}" for meta, record in records if not record]
    return page(
        f"sizes in {where}",
        tag("header", tag("h1", f"What tasks use in {where}"), tag("p.quiet", about), tag("p.keys", keys)),
        (_pipeline(meta["namespace"], record) for meta, record in whole),
        listing("Records that cannot be read", damaged),
    )


def _pipeline(namespace: str, record: Record) -> Content:
    ranked = sorted(record.sizes.items(), key=lambda each: -each[1].memory)
    tasks = (_task(name, size, record.tasks.get(name, TaskHistory())) for name, size in ranked)
    return tag("h2", f"{namespace}/{record.pipeline} ", tag("span.quiet", record.source)), tasks


def _task(name: str, size: Size, task: TaskHistory) -> Html:
    memory = {"size": size.memory, "request": task.memory_request, "limit": task.memory_limit}
    plots = (
        _plot("Memory", task.samples, lambda sample: sample.memory, mebibytes, memory, _KINDS),
        _plot(
            "CPU",
            task.samples,
            lambda sample: sample.cpu,
            "{}m".format,
            {"mean": size.cpu, "request": task.cpu_request},
        ),
        _plot("Time", task.samples, lambda sample: sample.seconds, format_duration, {"usually": size.seconds}),
    )
    flags = (tag("p.doubt", message) for _, message in flags_of(size, task))
    return tag(
        "section.card.run",
        tag("h3", f"{name} ", tag("span.quiet", counted(size.runs, "run"))),
        flags,
        tag("div.plots", plots),
    )


def _plot(
    title: str,
    samples: Sequence[Sample],
    value: Callable[[Sample], int | None],
    word: Callable[[int], str],
    figures: dict[str, int],
    kinds: dict[Seen, str] | None = None,
) -> Html:
    """`figures` go in the caption, and a request and a limit are drawn as lines too."""
    marks = {name: amount for name, amount in figures.items() if amount and name in ("request", "limit")}
    top = max([1, *marks.values(), *(value(sample) or 0 for sample in samples)])

    def columns() -> Iterator[Html]:
        for sample in samples:
            amount, when = value(sample), format_time(min(max(sample.ended, 0), _LAST_DAY))
            kind = "unseen" if amount is None else kinds[sample.seen] if kinds else "task"
            hint = f"{when}: {'not seen' if amount is None else word(amount)}"
            yield tag(f"div.use.{kind}", style=f"height:{(amount or 0) / top:.1%}", title=hint)

    lines = (tag(f"div.mark.{name}", style=f"bottom:{amount / top:.1%}") for name, amount in marks.items())
    unset = {"request": "no request", "limit": "no limit"}
    parts = [f"{name} {word(n)}" if n else unset.get(name, "not seen") for name, n in figures.items()]
    caption = tag("figcaption", tag("b", title), " ", tag("span.quiet", ", ".join(parts)))
    return tag("figure", caption, tag("div.plot", columns(), lines))
