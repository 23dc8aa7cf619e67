"""Just enough of an API server: lists, watches, and writes that are stored and echoed."""

import asyncio
import itertools
import time
import uuid
from collections import Counter, defaultdict, deque

import msgspec
from aiohttp import web

from benchmarks.replay import objects
from benchmarks.replay.objects import WORKLOADS, encode
from moorage.kube import usage
from moorage.model import names
from moorage.model.times import format_time

BACKLOG = 100_000
"""Events that are kept for a watch that starts from the version of a list."""


class Server:
    def __init__(self, nodes, other_pods):
        self.nodes = nodes
        self.version = 1
        self.stored = defaultdict(dict)
        self.on_pod = lambda pod: None
        self.writes = Counter()
        self.listed_pods = asyncio.Event()
        self.others = range(other_pods)
        """The serials of the other pods. Each one's workload and node follow from its serial."""
        self._templates = {
            phase: [objects.other_pod_template(workload, phase) for workload in range(WORKLOADS)]
            for phase in ("Pending", "Running")
        }
        self._watchers = defaultdict(list)
        self._backlog = defaultdict(lambda: deque(maxlen=BACKLOG))
        self._names = itertools.count()
        self._listing = {}
        for index in range(nodes):
            self.put("nodes", objects.node(index))

    def other_pod(self, serial, version, phase="Running", bound=True):
        node = objects.node_name(serial % self.nodes).encode() if bound else b""
        workload = (serial * 7919 + serial // self.nodes * 31) % WORKLOADS
        return self._templates[phase][workload] % (serial, serial, version, node)

    def churn(self, count):
        """Replaces the oldest other pods with new ones, in five events each."""
        lines = []
        for _ in range(count):
            old, new = self.others.start, self.others.stop
            self.others = range(old + 1, new + 1)
            for kind, *pod in (
                (b"MODIFIED", old, "Running", True),
                (b"DELETED", old, "Running", True),
                (b"ADDED", new, "Pending", False),
                (b"MODIFIED", new, "Pending", True),
                (b"MODIFIED", new, "Running", True),
            ):
                self.version += 1
                lines.append(b'{"type":"%s","object":%s}\n' % (kind, self.other_pod(pod[0], self.version, *pod[1:])))
        for queue in self._watchers["pods"]:
            queue.put_nowait(b"".join(lines))

    def expire_pod_watch(self):
        self.listed_pods.clear()
        for queue in self._watchers["pods"]:
            queue.put_nowait(encode({"type": "ERROR", "object": {"code": 410}}) + b"\n")

    def put(self, plural, obj):
        meta = obj["metadata"]
        if "name" not in meta:
            meta["name"] = f"{meta['generateName']}{next(self._names)}"
        meta.setdefault("uid", str(uuid.uuid4()))
        meta.setdefault("creationTimestamp", format_time(time.time()))
        self.stored[plural][meta.get("namespace", ""), meta["name"]] = obj
        self._publish(plural, b"MODIFIED", obj)
        return obj

    def remove(self, plural, obj):
        meta = obj["metadata"]
        if self.stored[plural].pop((meta.get("namespace", ""), meta["name"]), None):
            self._publish(plural, b"DELETED", obj)

    def _publish(self, plural, kind, obj):
        self.version += 1
        obj["metadata"]["resourceVersion"] = str(self.version)
        if plural in self._backlog:
            line = b'{"type":"%s","object":%s}\n' % (kind, encode(obj))
            for queue in self._watchers[plural]:
                queue.put_nowait(line)
            if not self._watchers[plural]:
                self._backlog[plural].append((self.version, line))

    async def handle(self, request):
        parts = request.path.strip("/").split("/")
        parts = parts[2:] if parts[0] == "api" else parts[3:]
        if not parts:
            return web.json_response({"gitVersion": "v1.34.0"})
        namespace = parts[1] if parts[0] == "namespaces" and len(parts) > 2 else ""
        plural, name = (*parts[2 if namespace else 0 :], "")[:2]
        if plural == "nodepools" or (namespace == "kube-system" and plural == "configmaps"):
            return web.json_response({}, status=404)
        if request.path.startswith(f"/apis/{usage.API}/"):
            return self._answer({"items": list(map(objects.pod_metrics, self._running_tasks(namespace)))})
        if request.method != "GET":
            self.writes[plural] += 1
            return self._write(request, plural, (namespace, name), msgspec.json.decode(await request.read()))
        if name:
            return self._answer(self.stored[plural].get((namespace, name)))
        if "watch" in request.query:
            return await self._watch(request, plural, namespace)
        if "labelSelector" in request.query:
            return self._select(plural, *request.query["labelSelector"].split("="))
        if request.query["limit"] == "1":
            # A watch asks only how far the server is, and must keep its backlog.
            return self._answer({"metadata": {"resourceVersion": str(self.version)}})
        return self._list(plural, namespace, int(request.query["limit"]), request.query.get("continue"))

    def _select(self, plural, key, value):
        found = [obj for obj in self.stored[plural].values() if obj["metadata"].get("labels", {}).get(key) == value]
        return self._answer({"apiVersion": "", "kind": "", "metadata": {}, "items": found})

    def _running_tasks(self, namespace):
        for (own, name), pod in self.stored["pods"].items():
            if own == namespace and names.TASK_RUN in pod["metadata"]["labels"] and pod["status"]["phase"] == "Running":
                yield name

    def _answer(self, obj):
        return web.Response(body=encode(obj or {}), status=200 if obj else 404, content_type="application/json")

    def _write(self, request, plural, key, body):
        obj = self.stored[plural].get(key)
        if "dryRun" in request.query or plural == "events":
            return self._answer(body)
        if request.method in ("POST", "PUT"):
            obj = body
        elif obj is None or request.method == "DELETE":
            if obj:
                self.remove(plural, obj)
            return self._answer(obj)
        else:
            _merge(obj, body)
        answer = self._answer(self.put(plural, obj))
        if plural == "pods":
            asyncio.get_running_loop().call_soon(self.on_pod, obj)
        return answer

    def _list(self, plural, namespace, limit, token):
        if token:
            start, version = map(int, token.split())
        else:
            start, version = 0, self.version
            self._backlog[plural].clear()
            self._listing[plural, namespace] = list(self.stored[plural].items())
        stored = [
            obj for key, obj in self._listing[plural, namespace][start : start + limit] if namespace in ("", key[0])
        ]
        items, count = list(map(encode, stored)), len(self._listing[plural, namespace])
        if plural == "pods":
            serials = self.others[max(0, start - count) : max(0, start + limit - count)]
            items += (self.other_pod(serial, version) for serial in serials)
            count += len(self.others)
        more = f"{start + limit} {version}" if start + limit < count else ""
        if not more:
            del self._listing[plural, namespace]
            if plural == "pods":
                self.listed_pods.set()
        head = encode({"resourceVersion": str(version), "continue": more})
        return web.Response(body=b'{"apiVersion":"","kind":"","metadata":%s,"items":[%s]}' % (head, b",".join(items)))

    async def _watch(self, request, plural, namespace):
        response, queue = web.StreamResponse(), asyncio.Queue()
        await response.prepare(request)
        since = int(request.query["resourceVersion"])
        for version, line in self._backlog[plural]:
            if version > since:
                queue.put_nowait(line)
        self._watchers[plural].append(queue)
        try:
            while True:
                line = await self._next_line(queue)
                # The one kind that is watched in several namespaces.
                is_elsewhere = plural == "leases" and f'"namespace":"{namespace}"'.encode() not in line
                await response.write(self._bookmark() if is_elsewhere else line)
                if line.startswith(b'{"type":"ERROR"'):
                    return response
        except ConnectionError:
            return response
        finally:
            self._watchers[plural].remove(queue)

    async def _next_line(self, queue):
        """A watch here never ends, so a quiet one needs bookmarks to count as alive."""
        try:
            async with asyncio.timeout(30):
                return await queue.get()
        except TimeoutError:
            return self._bookmark()

    def _bookmark(self):
        meta = {"resourceVersion": str(self.version)}
        return encode({"type": "BOOKMARK", "object": {"metadata": meta}}) + b"\n"


def _merge(obj, patch):
    for key, value in patch.items():
        if isinstance(value, dict):
            _merge(obj.setdefault(key, {}), value)
        elif value is None or key == "schedulingGates":
            obj.pop(key, None)
        elif key == "containers":
            # A resize names only what it changes.
            for change in value:
                _merge(next(each for each in obj[key] if each["name"] == change["name"]), change)
        else:
            obj[key] = value
