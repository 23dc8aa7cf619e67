"""What Moorage has learned, from the records themselves. That takes no right beyond the records' namespace."""

from msgspec import Struct

from moorage.kube.client import ApiError, Client
from moorage.kube.histories import read_record
from moorage.kube.paths import path
from moorage.model.errors import Manifest, MoorageError
from moorage.model.quantity import format_quantity
from moorage.model.samples import API_VERSION, PLURAL, Record, TaskHistory
from moorage.model.sizes import MI, Size


class Requests(Struct):
    cpu: str | None
    memory: str | None


class TaskSize(Struct, rename="camel"):
    """None stands for unknown, and among the requests and limits for none."""

    namespace: str
    pipeline: str
    task: str
    runs: int
    memory: str | None
    cpu: str | None
    seconds: int | None
    typical_memory: str | None
    requests: Requests
    memory_limit: str | None
    source: str | None
    record: str
    last_run: str


class Sizes(Struct):
    tasks: list[TaskSize]
    damaged: list[str]
    """The `namespace/name` of the records that cannot be read."""


class Forgotten(Struct):
    forgotten: list[str]


async def find_records(client: Client, namespace: str | None, pipeline: str | None) -> list[Manifest]:
    """`pipeline` may be a record's name too."""
    try:
        found = await client.items(path(API_VERSION, PLURAL, namespace or ""))
    except ApiError as error:
        if error.status == 404:
            remedy = "Apply this version's manifests or chart, or check --context."
            raise MoorageError(f"This cluster has no {PLURAL}, so nothing has been learned. {remedy}") from None
        raise
    return [obj for obj in found if pipeline in (None, obj.get("pipeline"), obj["metadata"]["name"])]


def sizes(objects: list[Manifest]) -> Sizes:
    found = Sizes([], [])
    for obj in objects:
        if record := read_record(obj):
            found.tasks += (_task_size(obj["metadata"], record, name, size) for name, size in record.sizes.items())
        else:
            found.damaged.append(_name(obj))
    found.tasks.sort(key=lambda task: (task.namespace, task.pipeline, task.source or "", task.task))
    return found


def _task_size(meta: Manifest, record: Record, name: str, size: Size) -> TaskSize:
    task = record.tasks.get(name, TaskHistory())
    size = size.at_most(task.memory_limit)
    return TaskSize(
        meta["namespace"],
        record.pipeline,
        name,
        size.runs,
        _memory(size.memory),
        _cpu(size.cpu),
        size.seconds or None,
        _memory(size.typical),
        Requests(_cpu(task.cpu_request), _memory(task.memory_request)),
        _memory(task.memory_limit),
        record.source or None,
        meta["name"],
        record.last_run,
    )


def _memory(mebibytes: int) -> str | None:
    return format_quantity(mebibytes * MI) if mebibytes else None


def _cpu(millicores: int) -> str | None:
    return format_quantity(millicores, "cpu") if millicores else None


async def forget(client: Client, namespace: str, pipeline: str) -> Forgotten:
    objects = await find_records(client, namespace, pipeline)
    if not objects:
        raise unknown_pipeline(pipeline, namespace)
    for obj in objects:
        await client.delete(path(API_VERSION, PLURAL, namespace, obj["metadata"]["name"]))
    return Forgotten(list(map(_name, objects)))


def unknown_pipeline(pipeline: str, namespace: str | None) -> MoorageError:
    where = f" in namespace {namespace}" if namespace else ""
    return MoorageError(f"Nothing is known of {pipeline}{where}. `moorage sizes` lists what is.")


def _name(obj: Manifest) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
