"""Full records of pipelines, for the replayed cluster."""

import time

import msgspec

from benchmarks.replay.objects import NAMESPACES, TASKS, encode
from moorage.kube.histories import record_manifest
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Subject
from moorage.placement.learning.records import MOST_RUNS, learn

NAMES = (*(name for name, _ in TASKS), *(f"check-{index}" for index in range(7)))
USED = 6000
"""Mi, which is more than any replayed task requests."""


def records(count):
    """Each has ten tasks and twenty runs. The first of each namespace is of the pipeline that is replayed."""
    now, record = int(time.time()), None
    for run in range(MOST_RUNS):
        sample = Sample(f"{run:08x}", now, 300 + run, USED + run, cpu=1800, shape=(500, 20, 90, 250))
        record = learn(record, Lesson("", Subject(""), dict.fromkeys(NAMES, TaskHistory((sample,)))), now)
    manifest = record_manifest(record, {})
    # Shared, since this process would otherwise need far more memory than the controller does.
    manifest |= {key: msgspec.Raw(encode(manifest[key])) for key in ("sizes", "tasks")}
    for index in range(count):
        subject = Subject("run" if index < NAMESPACES else f"pipeline-{index}")
        metadata = {"name": subject.record_name, "namespace": f"ci-{index % NAMESPACES}"}
        yield manifest | {"metadata": metadata, "pipeline": subject.pipeline}
