"""Decides, by probing, whether the scheduler can be trusted to count holds."""

import asyncio
import logging

from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.probe import holds_are_honoured, probe_node
from moorage.controller.writer import Writer
from moorage.kube.client import Client
from moorage.model.errors import MoorageError
from moorage.model.nodes import Node
from moorage.placement.writes import RequeuePods

log = logging.getLogger(__name__)

FAILED_PROBES = 3
LONGEST_PROBE_PAUSE = 600.0


async def probe_holds(client: Client, options: Options, mirror: Mirror, writer: Writer) -> None:
    """Holds are taken to work until several probes in a row show that they do not, and again once one shows they do.

    A probe also fails where the scheduler or the API server restarts in the middle of it.
    """
    cluster, failures, pause = mirror.cluster, 0, 0.0
    try:
        while True:
            rooms = cluster.nodes.values()
            # Moorage writes nothing while no run is live.
            matters = cluster.holds_work or any(room.pods for room in rooms)
            if not (matters and (node := probe_node(room.node for room in rooms if room.node))):
                await asyncio.sleep(0.25)
                continue
            if answer := await _probe(client, options, node, writer, requeue_pods=not cluster.deletion_wakes):
                log.info("the scheduler honours holds")
                return
            failures = 0 if answer is None else failures + 1
            if failures >= FAILED_PROBES and cluster.holds_work:
                log.warning("the scheduler ignores holds, so runs are placed but their room is not held")
                _trust_holds(mirror, False)
            if not 0 < failures < FAILED_PROBES:
                await asyncio.sleep(pause := min(max(pause * 2, 1), LONGEST_PROBE_PAUSE))
    finally:
        # A replica that leads again starts from trust, as a new one does.
        _trust_holds(mirror, True)


async def _probe(client: Client, options: Options, node: Node, writer: Writer, requeue_pods: bool) -> bool | None:
    answer = None
    try:
        answer = await holds_are_honoured(client, options, node)
        if requeue_pods:
            # The probe's hold may have had the pod slot that a pending pod lacked.
            await writer.write(RequeuePods())
    except MoorageError as error:
        log.warning("holds not probed", extra={"error": str(error)})
    return answer


def _trust_holds(mirror: Mirror, trusted: bool) -> None:
    cluster = mirror.cluster
    if cluster.holds_work != trusted:
        cluster.holds_work = trusted
        cluster.changes.rooms |= dict.fromkeys(cluster.nodes)
        mirror.changed.set()
