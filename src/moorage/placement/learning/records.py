"""What a pipeline's record keeps of its runs, and which records a namespace keeps."""

from collections.abc import Collection

from msgspec.structs import replace

from moorage.model.samples import Lesson, Record, Sample, Seen, TaskHistory
from moorage.model.sizes import GUESS, History
from moorage.model.times import format_time
from moorage.placement.learning.estimate import estimate

MOST_RUNS, MOST_TASKS, MOST_RECORDS = 20, 100, 500
"""For a task, in a record, and in a namespace."""
KEPT_FOR = 35 * 86400
"""Long enough for a pipeline that runs once a month."""


def learn(record: Record | None, lesson: Lesson, wall: float) -> Record | None:
    """The record after that run. None where the run has taught nothing new."""
    tasks = dict(record.tasks) if record else {}
    has_learned = False
    for name, news in lesson.tasks.items():
        known = tasks[name].samples if name in tasks else ()
        # A write that got no answer is made again.
        fresh = (sample for sample in news.samples if all(sample.run != old.run for old in known))
        if samples := [useful for sample in fresh if (useful := _useful_part(sample, known))]:
            tasks[name], has_learned = replace(news, samples=(*known, *samples)), True
    if not has_learned:
        return None
    pruned = {name: replace(task, samples=_kept(task, wall)) for name, task in tasks.items()}
    sizes = {name: estimate(task.samples) for name, task in pruned.items() if task.samples}
    # Of the tasks of this run, the largest matter most.
    ranked = sorted(sizes, key=lambda name: (name in lesson.tasks, sizes[name].memory, name), reverse=True)
    names, subject = sorted(ranked[:MOST_TASKS]), lesson.subject
    return Record(
        subject.pipeline,
        subject.source,
        format_time(wall),
        {name: sizes[name] for name in names},
        {name: pruned[name] for name in names},
    )


def _useful_part(sample: Sample, known: tuple[Sample, ...]) -> Sample | None:
    """What a task had reached when it failed may raise its size, and never lowers it."""
    if sample.seen is not Seen.PEAK:
        needed = sample.memory or 0
        usual = estimate(known).typical or GUESS
        # One that ran out at about its usual size says that this size was not enough.
        if needed < (0.95 * usual if sample.seen is Seen.RAN_OUT else usual):
            sample = replace(sample, memory=None, seen=Seen.PEAK)
    return sample if sample.memory is not None or sample.seconds is not None else None


def _kept(task: TaskHistory, wall: float) -> tuple[Sample, ...]:
    """Runs whose memory was not seen do not push out the last one whose memory was."""
    fresh = [sample for sample in task.samples if sample.ended > wall - KEPT_FOR]
    kept = fresh[-MOST_RUNS:]
    if all(sample.memory is None for sample in kept):
        kept[:1] = [sample for sample in fresh if sample.memory is not None][-1:] or kept[:1]
    return tuple(kept)


def has_expired(history: History, wall: float) -> bool:
    """A date far ahead has been written by hand, and would never pass."""
    return abs(wall - history.last_run) > KEPT_FOR


def to_make_room(histories: Collection[History]) -> History | None:
    """The record that must go before a namespace gets another. Runs whose names never repeat have one run each."""
    if len(histories) < MOST_RECORDS:
        return None
    return min(histories, key=lambda history: (history.runs > 1, history.last_run))
