"""Objects with the place in a file that each came from."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from moorage.model.errors import Manifest
from moorage.offline.files.errors import FileError
from moorage.offline.files.lines import FieldPath, line_of
from moorage.offline.files.source import Source

DEFAULT_NAMESPACE = "default"


@dataclass(frozen=True, eq=False)
class Document:
    """`obj` may share parts with other objects: to change it, make a copy and pass that to `with_fields`."""

    obj: Manifest
    source: Source
    line: int
    """Where the YAML document that holds the object starts."""
    path: FieldPath = ()
    """Where in that document the object is, as in a List or a TriggerTemplate."""
    generated: bool = False
    """Whether its name was made from `generateName`, and so is not to be found in the file."""
    warnings: tuple[str, ...] = ()
    fault: FileError | None = None
    """Set where only its name could be read. It is kept so that nothing else is taken in its place."""

    @property
    def kind(self) -> str:
        return str(self.obj["kind"])

    @property
    def group(self) -> str:
        return str(self.obj["apiVersion"]).rpartition("/")[0]

    @property
    def name(self) -> str:
        return str(dig(self.obj, "metadata", "name") or "")

    @property
    def namespace(self) -> str:
        return str(dig(self.obj, "metadata", "namespace") or DEFAULT_NAMESPACE)

    def with_fields(self, **fields: Any) -> "Document":
        return replace(self, obj=self.obj | fields)

    def with_metadata(self, **fields: Any) -> "Document":
        return self.with_fields(metadata=self.obj["metadata"] | fields)

    def part(self, obj: Manifest, *path: str | int) -> "Document":
        return replace(self, obj=obj, path=(*self.path, *path), generated=False)

    def where(self, *path: str | int) -> str:
        return f"{self.source.name}:{line_of(self.source, self.line, (*self.path, *path))}"

    def error(self, path: FieldPath, problem: str) -> FileError:
        written = self.with_metadata(name=None) if self.generated else self
        return FileError(self.source.name, line_of(self.source, self.line, (*self.path, *path)), problem, written.obj)


def dig(value: Any, *keys: str) -> Any:
    """The field at these keys, or None where it is absent or something on the way is not a map."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def maps_in(value: Any) -> list[Manifest]:
    """The maps of what should be a list of them. Whoever checks the field's shape reports anything else."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def objects_in(source: Source, line: int, value: Any, path: FieldPath = ()) -> Iterator[Document | FileError | None]:
    """The objects of a parsed document, with Lists opened. None stands for what is not meant for Kubernetes."""
    if value is None or value == {}:
        return
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from objects_in(source, line, item, (*path, i))
    elif isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        yield from _items(Document(value, source, line, path))
    elif isinstance(value, dict):
        yield _object(Document(value, source, line, path))
    elif source.named:
        problem = "this is plain text, not a Kubernetes object. Give YAML or JSON with `apiVersion` and `kind`."
        if ":\xa0" in str(value):
            problem = "this is plain text, since a no-break space follows its colons. Use plain spaces."
        yield FileError(source.name, line_of(source, line, path), problem)
    else:
        yield None


def _items(holder: Document) -> Iterator[Document | FileError | None]:
    items = holder.obj["items"] or []
    if not isinstance(items, list):
        yield holder.error(("items",), "items is not a list. Start each object with `- `.")
        return
    # The API server's own lists, such as a NodeList, leave the type off their items.
    implied = {"apiVersion": holder.obj.get("apiVersion"), "kind": holder.kind.removesuffix("List")}
    for i, item in enumerate(items):
        typed = implied | item if implied["kind"] and isinstance(item, dict) else item
        yield from objects_in(holder.source, holder.line, typed, (*holder.path, "items", i))


def _object(document: Document) -> Document | FileError | None:
    """An error for what is meant to be an object but has lost its type."""
    obj = document.obj
    missing = [field for field in ("apiVersion", "kind") if not (obj.get(field) and isinstance(obj[field], str))]
    if missing and ("spec" in obj or "metadata" in obj) and (len(missing) == 1 or {"spec", "metadata"} <= set(obj)):
        field = missing[0]
        near = next((key for key in obj if key != field and key.strip().lower() == field.lower()), None)
        remedy = f"Write `{field}` for `{near}`." if near else "Add it, or remove a line `---` that splits an object."
        document = document.with_fields(kind="object") if "kind" in missing else document
        return document.error((near or field,), f"{field} is missing. {remedy}")
    return None if missing else document
