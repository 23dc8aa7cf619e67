"""What is kept of ResolutionRequests.

Tekton makes one for each remote Task of each run, with the Task's whole text, and it stays until the run is pruned.
So only those of live runs are kept, and the runs that fetched the same text share one copy of it.
"""

import hashlib
import zlib
from weakref import WeakValueDictionary

import msgspec
from msgspec import Raw, Struct, field

from moorage.kube.cache import Identity
from moorage.kube.decoding import Json
from moorage.placement.state.cluster import Cluster

_EMPTY = Raw(b"{}")


class _Owner(Struct, gc=False):
    uid: str


class _Meta(Struct, rename="camel", gc=False):
    uid: str
    name: str
    resource_version: str
    labels: Raw = _EMPTY
    owner_references: tuple[_Owner, ...] = ()


class _Status(Struct, gc=False):
    data: Raw = Raw(b'""')


class _Request(Struct, gc=False):
    metadata: _Meta
    spec: Raw = _EMPTY
    status: _Status = field(default_factory=_Status)


_request = msgspec.json.Decoder(_Request).decode


class _Text:
    __slots__ = ("__weakref__", "packed")

    def __init__(self, data: Raw) -> None:
        self.packed = zlib.compress(memoryview(data), 1)


class Resolution(Struct, frozen=True, gc=False):
    uid: str
    owner: str
    metadata: bytes
    spec: bytes
    text: _Text

    @property
    def source(self) -> bytes:
        status = {"data": Raw(zlib.decompress(self.text.packed))}
        return msgspec.json.encode({"metadata": Raw(self.metadata), "spec": Raw(self.spec), "status": status})


class ResolutionDecoder:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._texts: WeakValueDictionary[bytes, _Text] = WeakValueDictionary()

    def __call__(self, raw: Json) -> tuple[Identity, Resolution | None]:
        """A request can be seen before its run is, so an unknown run counts as live."""
        request = _request(raw)
        meta = request.metadata
        identity = Identity(meta.uid, int(meta.resource_version))
        owner = meta.owner_references[0].uid if meta.owner_references else ""
        root = self._cluster.runs.get(self._cluster.root_of(owner))
        if not owner or (root and root.done):
            return identity, None
        digest = hashlib.sha256(memoryview(request.status.data)).digest()
        text = self._texts[digest] = self._texts.get(digest) or _Text(request.status.data)
        head = msgspec.json.encode({"name": meta.name, "labels": meta.labels})
        return identity, Resolution(meta.uid, owner, head, bytes(request.spec), text)
