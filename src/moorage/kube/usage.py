"""What the metrics API says of a namespace's task pods."""

import msgspec
from msgspec import Struct

from moorage.kube.client import Client, Unreachable
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.quantity import parse_quantity
from moorage.model.sizes import MI, Reading
from moorage.model.times import parse_duration, parse_time

API = "metrics.k8s.io/v1beta1"


class _Meta(Struct, gc=False):
    name: str


class _Container(Struct, gc=False):
    usage: dict[str, str] = {}


class _PodMetrics(Struct, gc=False):
    metadata: _Meta
    timestamp: str | None = None
    window: str = "0"
    containers: list[_Container] | None = None


class _List(Struct):
    items: list[_PodMetrics] | None = None


async def read_usage(client: Client, namespace: str) -> list[Reading]:
    """A pod that reads zero has not been measured."""
    body = await client.send("GET", path(API, "pods", namespace), query={"labelSelector": names.TASK_RUN})
    try:
        readings = [_reading(namespace, pod) for pod in msgspec.json.decode(body, type=_List).items or ()]
    except (msgspec.DecodeError, ValueError) as error:
        raise Unreachable(f"The answer of {API} is not a list of PodMetrics. Check the metrics server.") from error
    return [reading for reading in readings if reading.memory]


def _reading(namespace: str, pod: _PodMetrics) -> Reading:
    memory, cpu = (
        sum(parse_quantity(container.usage.get(name, 0)) for container in pod.containers or ())
        for name in ("memory", "cpu")
    )
    at, window = parse_time(pod.timestamp), parse_duration(pod.window)
    return Reading(namespace, pod.metadata.name, at, window, -(-memory // MI), cpu)
