"""The output of `moorage sizes`, as JSON or YAML, among the files."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from moorage.model.quantity import QuantityError, parse_quantity
from moorage.model.sizes import HEADROOM, MI, Subject
from moorage.offline.files.documents import Document, dig, maps_in
from moorage.offline.files.errors import FileError
from moorage.offline.files.lines import FieldPath, line_of

SIGN = b"typicalMemory"
"""By which such a file is told in a folder, since it has no `apiVersion`."""
_MOST = 1 << 25
_REMEDY = "Give the output of `moorage sizes -o json` as it is."


class Learned(Struct, frozen=True):
    """Memory is in Mi."""

    namespace: str
    pipeline: str
    source: str
    task: str
    memory: int
    typical: int


def is_sizes(value: Any) -> bool:
    if not (isinstance(value, dict) and isinstance(value.get("tasks"), list) and value.keys() <= {"tasks", "damaged"}):
        return False
    return not value["tasks"] or any("pipeline" in task and "task" in task for task in maps_in(value["tasks"]))


def read_sizes(document: Document) -> Iterator[Learned]:
    """Those whose memory is known."""
    for index, task in enumerate(document.obj["tasks"]):
        for field in ("pipeline", "task"):
            if not isinstance(dig(task, field), str):
                raise _error(document, ("tasks", index), f"this size names no {field}. {_REMEDY}")
        memory, typical = (_mebibytes(document, index, field) for field in ("memory", "typicalMemory"))
        namespace, source = (str(task.get(field) or "") for field in ("namespace", "source"))
        if memory:
            typical = min(typical, memory) or max(round(memory / HEADROOM), 1)
            yield Learned(namespace, task["pipeline"], source, task["task"], memory, typical)


def _error(document: Document, path: FieldPath, problem: str) -> FileError:
    return FileError(document.source.name, line_of(document.source, document.line, path), problem, {"kind": "sizes"})


def _mebibytes(document: Document, index: int, field: str) -> int:
    try:
        amount = -(-parse_quantity(document.obj["tasks"][index].get(field) or 0) // MI)
    except (QuantityError, TypeError):
        amount = -1
    if not 0 <= amount <= _MOST:
        raise _error(document, ("tasks", index, field), f"{field} is not an amount such as 6Gi. {_REMEDY}")
    return amount


def sizes_for(learned: list[Learned], namespace: str, subject: Subject) -> dict[str, Learned]:
    """By task. Files seldom have the namespace or the repository of a real run, so without those the largest counts."""
    found = [each for each in learned if each.pipeline == subject.pipeline]
    found = [each for each in found if each.namespace == namespace] or found
    found = [each for each in found if each.source == subject.source] or found
    return {each.task: each for each in sorted(found, key=lambda each: each.memory)}
