"""What Moorage has learned of a task: its size. Unlike a request, a size is nothing that the scheduler counts.

`Size` is part of a stored format. Its memory is in Mi, its CPU in millicores, and its times are in seconds from when
the pod got its node.
"""

import hashlib
import re
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

MI = 1000 << 20
"""A mebibyte, as `Resources` counts."""
GUESS = 1024
"""Mi for a task of which nothing is known. It only ranks nodes."""
NEGLIGIBLE = 256
"""A task that uses no more than this many Mi beyond its request is left to the scheduler, and waits for nothing."""
HEADROOM = 1.1
"""A size is this much above what was seen."""
BUMP = 1.2
"""A task that ran out of memory is taken to need this much more, as the Vertical Pod Autoscaler takes it."""

Amount = Annotated[int, Meta(ge=0, le=1 << 26)]
"""Bounded, since a record can be edited by hand."""


class Sizing(StrEnum):
    """What is done with sizes. Each value does less than the one before."""

    USE = "use"
    OBSERVE = "observe"
    OFF = "off"

    def within(self, asked: "Sizing") -> "Sizing":
        return max(self, asked, key=list(Sizing).index)


class Subject(Struct, frozen=True, cache_hash=True, gc=False):
    """What the runs that share a history have in common, within their namespace."""

    pipeline: str
    source: str = ""
    """What tells it from other pipelines of that name, such as its repository."""
    is_task: bool = False
    """Whether its runs are TaskRuns by themselves."""

    @property
    def record_name(self) -> str:
        return _record_name(self)


@lru_cache(maxsize=1024)
def _record_name(subject: Subject) -> str:
    digest = hashlib.sha256(f"{subject.pipeline}\0{subject.source}\0{subject.is_task}".encode()).hexdigest()[:12]
    stem = re.sub(r"[^a-z0-9]+", "-", subject.pipeline.lower())[:40].strip("-")
    return f"{stem or 'pipeline'}-{digest}"


class Size(Struct, frozen=True, cache_hash=True, gc=False, omit_defaults=True):
    """0 stands for unknown."""

    runs: Amount = 0
    memory: Amount = 0
    """What a node should have for the task alone: the most of its last runs, with headroom."""
    likely: Amount = 0
    """What it seldom exceeds. An outlier soon stops counting here."""
    typical: Amount = 0
    """Its usual peak."""
    base: Amount = 0
    """What it uses before `rises` and after `falls`."""
    rises: Amount = 0
    settles: Amount = 0
    """By then every run had reached its peak. 0 where that is not known."""
    falls: Amount = 0
    """0 where it stays high to its end."""
    cpu: Amount = 0
    seconds: Amount = 0
    longest: Amount = 0

    def exceeds(self, request: int) -> bool:
        """Whether it matters beside that request of memory, which is as `Resources` counts."""
        return (self.likely - NEGLIGIBLE) * MI > request

    def average(self, peak: int) -> int:
        """Its memory over its whole time, where it peaks at that."""
        if not self.seconds or peak <= self.base:
            return peak
        high = min(self.falls or self.seconds, self.seconds) - self.rises
        return self.base + (peak - self.base) * max(high, 1) // self.seconds

    def at_least(self, memory: int) -> "Size":
        """For a task that is known to need that much, at a time that is not known."""
        if memory <= self.typical:
            return self
        raised = {name: max(memory, getattr(self, name)) for name in ("memory", "likely", "typical")}
        return msgspec.structs.replace(self, **raised, base=0, rises=0, settles=0, falls=0)

    def at_most(self, limit: int) -> "Size":
        """A limit of 0 is none."""
        if not 0 < limit < self.memory:
            return self
        lowered = {name: min(limit, getattr(self, name)) for name in ("memory", "likely", "typical", "base")}
        return msgspec.structs.replace(self, **lowered)


UNKNOWN = Size()


class History(Struct, frozen=True, gc=False):
    """A PipelineHistory without its samples."""

    namespace: str
    name: str
    uid: str
    last_run: float
    runs: int = 0
    sized: int = 0
    """How many of its tasks have a size in memory."""
    source: bytes = b"{}"
    """The sizes by task, as JSON. Most are never needed."""

    @property
    def sizes(self) -> Mapping[str, Size]:
        return read_sizes(self.source)


@lru_cache(maxsize=256)
def read_sizes(source: bytes) -> Mapping[str, Size]:
    """Raises msgspec.DecodeError."""
    return msgspec.json.decode(source, type=dict[str, Size])


class Usage(Struct, frozen=True, gc=False):
    """What a running task was last seen to use."""

    age: float
    memory: int
    peak: int


class Reading(Struct, frozen=True, gc=False):
    """What the metrics API says of a pod."""

    namespace: str
    name: str
    at: float
    window: float
    memory: int
    cpu: int


class Steps(Struct, frozen=True, gc=False):
    """What a task's steps ask for. Resources of the whole task would replace all of it."""

    count: Annotated[int, Meta(ge=1, le=10_000)]
    requests: dict[str, str] = {}
    """Added up."""
    limits: dict[str, str] = {}
    """The highest, of those that every step has."""

    def __hash__(self) -> int:
        return self.count


class Death(StrEnum):
    """How a task's pod has run out of memory."""

    EVICTED = "Evicted"
    KILLED = "OOMKilled"


class Shortage(Struct, frozen=True, gc=False):
    death: Death
    memory: int = 0
    """What it had by then, where the pod says so."""
