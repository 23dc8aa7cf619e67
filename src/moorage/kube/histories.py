"""PipelineHistory, Moorage's one kind of its own. A record that cannot be read counts as empty."""

import msgspec
from msgspec import Raw, Struct

from moorage.kube.cache import Identity
from moorage.kube.decoding import Json
from moorage.model.errors import Manifest
from moorage.model.samples import API_VERSION, KIND, PLURAL, Record
from moorage.model.sizes import History, read_sizes
from moorage.model.times import parse_time

GROUP, VERSION = API_VERSION.split("/")
DEFINITION = f"{PLURAL}.{GROUP}"


class _Meta(Struct, rename="camel", gc=False):
    uid: str
    name: str
    namespace: str
    resource_version: str
    creation_timestamp: str | None = None


class _Head(Struct, rename="camel", gc=False):
    metadata: _Meta
    last_run: Raw = Raw(b"null")
    sizes: Raw = Raw(b"{}")


_head = msgspec.json.Decoder(_Head).decode


def definition() -> Manifest:
    # Atomic, or the API server would list every field a second time, under `managedFields`.
    by_task = {"type": "object", "x-kubernetes-preserve-unknown-fields": True, "x-kubernetes-map-type": "atomic"}
    texts = {"pipeline": "Pipeline", "source": "Source", "lastRun": "Last run"}
    schema = {
        "type": "object",
        "description": "What Moorage has learned of a pipeline's tasks. Read it with `moorage sizes`.",
        "properties": {**{name: {"type": "string"} for name in texts}, "sizes": by_task, "tasks": dict(by_task)},
    }
    version = {
        "name": VERSION,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "additionalPrinterColumns": [
            {"name": title, "type": "string", "jsonPath": f".{name}"} for name, title in texts.items()
        ],
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": DEFINITION},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": KIND, "plural": PLURAL, "singular": KIND.lower()},
            "versions": [version],
        },
    }


def decode_history(raw: Json) -> tuple[Identity, History]:
    head = _head(raw)
    meta, source = head.metadata, bytes(head.sizes)
    identity = Identity(meta.uid, int(meta.resource_version))
    try:
        sizes = read_sizes(source).values()
        last_run = parse_time(msgspec.json.decode(head.last_run, type=str))
    except (msgspec.DecodeError, ValueError):
        return identity, History(meta.namespace, meta.name, meta.uid, parse_time(meta.creation_timestamp))
    runs, sized = max((size.runs for size in sizes), default=0), sum(size.memory > 0 for size in sizes)
    return identity, History(meta.namespace, meta.name, meta.uid, last_run, runs, sized, source)


def read_record(obj: Manifest) -> Record | None:
    """None for one that is damaged."""
    try:
        return msgspec.convert(obj, Record)
    except msgspec.ValidationError:
        return None


def record_manifest(record: Record, metadata: Manifest) -> Manifest:
    return {"apiVersion": API_VERSION, "kind": KIND, "metadata": metadata, **msgspec.to_builtins(record)}
