"""What was seen of each task in each run. This is the stored format of a PipelineHistory, in the units of `Size`."""

from enum import StrEnum

from msgspec import Struct

from moorage.model.sizes import Amount, Size, Steps, Subject

API_VERSION, KIND, PLURAL = "moorage.dev/v1", "PipelineHistory", "pipelinehistories"


class Seen(StrEnum):
    """What a sample's memory is."""

    PEAK = "peak"
    AT_LEAST = "atLeast"
    """The task failed or was stopped, or much of it was not seen."""
    RAN_OUT = "ranOut"
    """What it had when it was evicted or killed."""


class Sample(Struct, frozen=True, array_like=True, gc=False):
    """None stands for unknown."""

    run: str
    """The end of the run's UID."""
    ended: int
    seconds: Amount | None = None
    """Only for a task that succeeded."""
    memory: Amount | None = None
    seen: Seen = Seen.PEAK
    cpu: Amount | None = None
    shape: tuple[Amount, Amount, Amount, Amount] | None = None
    """`base`, `rises`, `settles` and `falls`, as in a size."""


class TaskHistory(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    samples: tuple[Sample, ...] = ()
    """Oldest first."""
    cpu_request: Amount = 0
    memory_request: Amount = 0
    memory_limit: Amount = 0
    steps: Steps | None = None
    """These four are of its last pod."""


class Record(Struct, frozen=True, rename="camel"):
    """A PipelineHistory without its metadata."""

    pipeline: str
    source: str = ""
    last_run: str = ""
    sizes: dict[str, Size] = {}
    """Worked out from `tasks` at each write, so that the controller need not read those."""
    tasks: dict[str, TaskHistory] = {}


class Lesson(Struct, frozen=True):
    """What one run has shown, with one sample for each task."""

    namespace: str
    subject: Subject
    tasks: dict[str, TaskHistory]


def short_id(run_uid: str) -> str:
    return run_uid[-8:]
