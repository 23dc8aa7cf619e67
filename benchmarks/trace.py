"""Replays recorded builds through the records and the estimator, each against the size learned before it."""

import csv

from moorage.model.errors import MoorageError
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Subject
from moorage.placement.learning.records import learn

COLUMNS = ("seconds", "task", "peak_mib")
LIMITS = {"exceed_size_percent": 5, "size_over_used": 1.7}


def read(path):
    """Each build's start, task and peak, in the order of their starts."""
    remedy = f"Give a CSV file in UTF-8, with one build on each line and the columns {', '.join(COLUMNS)}."
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.DictReader(file, restval="", skipinitialspace=True)
            builds = [(int(row["seconds"]), row["task"], int(row["peak_mib"])) for row in rows]
    except KeyError as error:
        raise MoorageError(f"{path} has no column {error}. {remedy}") from error
    except (OSError, UnicodeError) as error:
        raise MoorageError(f"{path} cannot be read: {error}. {remedy}") from error
    except (ValueError, csv.Error) as error:
        raise MoorageError(f"{path}, line {rows.line_num}: {error}. {remedy}") from error
    builds = sorted((build for build in builds if build[2] > 0), key=lambda build: build[0])
    if len({task for _, task, _ in builds}) == len(builds):
        raise MoorageError(f"{path} has no task that ran twice, so nothing can be learned. {remedy}")
    return builds


def measure(builds):
    """A task's first build has no size, and is not counted."""
    records, sized = {}, []
    for index, (start, task, peak) in enumerate(builds):
        if record := records.get(task):
            sized.append((record.sizes["build"], peak))
        lesson = Lesson("ci", Subject(task), {"build": TaskHistory((Sample(str(index), start, memory=peak),))})
        records[task] = learn(record, lesson, start)
    used = sum(peak for _, peak in sized)
    return {
        "builds_with_a_size": len(sized),
        "exceed_size_percent": 100 * sum(peak > size.memory for size, peak in sized) / len(sized),
        "size_over_used": sum(size.memory for size, _ in sized) / used,
        "exceed_likely_percent": 100 * sum(peak > size.likely for size, peak in sized) / len(sized),
        "likely_over_used": sum(size.likely for size, _ in sized) / used,
    }
