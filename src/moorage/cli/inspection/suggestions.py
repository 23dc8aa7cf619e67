"""Requests for a pipeline's tasks, from their learned sizes, as Tekton and the namespace's LimitRanges will take them.

Tekton divides a task's requests evenly among its steps, and gives each step the whole of its limits. Both replace
whatever the steps had.
"""

import math
from collections.abc import Iterator, Sequence

import msgspec
from msgspec import Struct

from moorage.cli.inspection.site import peek_all
from moorage.kube.client import Client
from moorage.kube.histories import read_record
from moorage.kube.paths import path
from moorage.model.errors import Manifest
from moorage.model.quantity import QuantityError
from moorage.model.resources import Resources
from moorage.model.samples import Record, Seen, TaskHistory
from moorage.model.schema.core import Amounts, LimitRange
from moorage.model.sizes import BUMP, MI, Size, Steps, Subject
from moorage.model.wording import listed, mebibytes
from moorage.tekton.admission import admit, beyond_pod_limits
from moorage.tekton.limits import Limits, limits_of
from moorage.tekton.pod import Container, Containers
from moorage.tekton.schema import Step

NEAR_LIMIT = 0.9
FAR_MORE = {"memory": (2, 512 * MI), "cpu": (4, 1000)}
"""A request is flagged at so many times the use, if the difference is at least that much."""
_UNITS = {"memory": 16 * MI, "cpu": 10}
"""A step's request is a multiple of this, so that nothing is lost when Tekton divides."""
_NATIVE = {"cpu", "memory", "ephemeral-storage"}


class Remark(Struct):
    task: str
    flag: str
    message: str


class Suggestion(Struct):
    namespace: str
    pipeline: str
    source: str | None
    spec: Manifest
    """To merge into that of the pipeline's runs."""
    remarks: list[Remark]


class Suggestions(Struct):
    pipelines: list[Suggestion]


async def suggest(client: Client, objects: Sequence[Manifest]) -> Suggestions:
    limits: dict[str, list[Limits]] = {}
    found = []
    for obj in objects:
        meta = obj["metadata"]
        if meta["namespace"] not in limits:
            ranges = await peek_all(client, path("v1", "limitranges", meta["namespace"]), {})
            limits[meta["namespace"]] = limits_of(map(_limit_range, ranges))
        if record := read_record(obj):
            found.append(suggestion_for(meta, record, limits[meta["namespace"]]))
    return Suggestions(sorted(found, key=lambda each: (each.namespace, each.pipeline, each.source or "")))


def _limit_range(obj: Manifest) -> LimitRange:
    return msgspec.convert({"metadata": {"name": obj["metadata"]["name"]}, "spec": obj["spec"]}, LimitRange)


def suggestion_for(meta: Manifest, record: Record, limits: list[Limits]) -> Suggestion:
    remarks, resources = list[Remark](), dict[str, Manifest]()
    for name, size in record.sizes.items():
        history = record.tasks.get(name, TaskHistory())
        remarks += (Remark(name, flag, message) for flag, message in flags_of(size, history))
        try:
            resources[name] = _resources(name, size, history, limits)
        except (_Unsuited, QuantityError) as why:
            remarks.append(Remark(name, "NoSuggestion", str(why)))
    spec: Manifest = {}
    if Subject(record.pipeline, record.source, is_task=True).record_name == meta["name"]:
        spec = {"computeResources": resources[record.pipeline]} if record.pipeline in resources else {}
    elif resources:
        spec["taskRunSpecs"] = [{"pipelineTaskName": name, "computeResources": own} for name, own in resources.items()]
    return Suggestion(meta["namespace"], record.pipeline, record.source or None, spec, remarks)


def flags_of(size: Size, history: TaskHistory) -> Iterator[tuple[str, str]]:
    most, limit = max((sample.memory or 0 for sample in history.samples), default=0), history.memory_limit
    if _is_near_its_limit(history):
        yield "NearLimit", f"It has used {mebibytes(most)} of memory, and is killed at {mebibytes(limit)}."
    uses = {"memory": size.memory * MI, "cpu": size.cpu}
    for name, asked in (("memory", history.memory_request * MI), ("cpu", history.cpu_request)):
        times, least = FAR_MORE[name]
        is_whole = any(sample.seen is Seen.PEAK and sample.memory for sample in history.samples)
        if is_whole and uses[name] and asked >= max(times * uses[name], uses[name] + least):
            both = [mebibytes(n // MI) if name == "memory" else f"{n}m" for n in (asked, uses[name])]
            yield "OverRequested", f"It requests {both[0]} of {name}, and needs {both[1]}."


def _is_near_its_limit(history: TaskHistory) -> bool:
    return any(0 < NEAR_LIMIT * history.memory_limit <= (sample.memory or 0) for sample in history.samples)


class _Unsuited(Exception):
    pass


def _resources(name: str, size: Size, history: TaskHistory, limits: list[Limits]) -> Manifest:
    steps = history.steps
    if not size.memory or steps is None:
        raise _Unsuited("Its memory has not been seen, so it keeps what it has.")
    if "/" in name:
        raise _Unsuited(f"taskRunSpecs do not reach into a child pipeline. Request {mebibytes(size.memory)} there.")
    if devices := sorted({*steps.requests, *steps.limits} - _NATIVE):
        raise _Unsuited(f"A step needs {listed(devices)}, so request {mebibytes(size.memory)} on that step instead.")
    ceilings = dict(Resources.parse(steps.limits).items())
    for item in limits:
        ceilings = item.default | ceilings
    if "memory" in ceilings and (_is_near_its_limit(history) or ceilings["memory"] < size.memory * MI):
        wanted = math.ceil(BUMP * size.memory / 64) * 64 * MI
        ceilings["memory"] = min([wanted, *(each.max.get("memory", wanted) for each in limits if not each.of_pod)])
        if ceilings["memory"] < size.typical * MI:
            raise _Unsuited(f"It needs {mebibytes(size.memory)}, which is more than a LimitRange allows. Raise that.")
    whole = dict(Resources.parse(steps.requests).items()) | {"memory": size.memory * MI}
    whole |= {"cpu": size.cpu} if size.cpu else {}
    shares = {each: _share(each, whole.get(each, 0), steps, ceilings, limits) for each in {*whole, *ceilings}}
    _check(steps, shares, ceilings, limits)
    requests = Resources(shares) * steps.count
    return {"requests": requests.to_manifest()} | ({"limits": Resources(ceilings).to_manifest()} if ceilings else {})


def _share(resource: str, whole: int, steps: Steps, ceilings: Amounts, limits: list[Limits]) -> int:
    """What each step is to request."""
    least, ceiling, unit = [whole / steps.count], ceilings.get(resource), _UNITS.get(resource, MI)
    for item in limits:
        spread = steps.count if item.of_pod else 1
        least.append(item.min.get(resource, 0) / spread)
        if ceiling and resource in item.ratio:
            least.append(ceiling * 1000 / item.ratio[resource])
    share = max(math.ceil(max(least) / unit), 1) * unit
    return min(share, ceiling) if ceiling else share


def _check(steps: Steps, shares: Amounts, ceilings: Amounts, limits: list[Limits]) -> None:
    made = Containers([Container("of each step", Step(), dict(shares), dict(ceilings))] * steps.count, [], [])
    if fault := admit(made, limits) or beyond_pod_limits(made, limits):
        raise _Unsuited(f"With what it needs, {fault.problem}")
