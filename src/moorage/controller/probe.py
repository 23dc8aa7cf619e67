"""Asks the scheduler whether it honours holds, in a way that takes no room and causes no scale-up."""

import asyncio
import contextlib
import secrets
from collections.abc import Iterable

from moorage.controller import manifests
from moorage.controller.options import Options
from moorage.kube.client import Client
from moorage.kube.paths import path_of
from moorage.model import names
from moorage.model.constraints import REQUIRED
from moorage.model.errors import Manifest, MoorageError
from moorage.model.nodes import Node
from moorage.model.pods import Role
from moorage.model.selectors import HOSTNAME

ANSWER_SECONDS = 10.0


def probe_node(nodes: Iterable[Node]) -> Node | None:
    usable = [node for node in nodes if node.ready and node.hostname and not node.cordoned]
    return secrets.choice(usable) if usable else None


async def holds_are_honoured(client: Client, options: Options, node: Node) -> bool | None:
    """None where the scheduler gave no clear answer.

    A hold that requests nothing is nominated to the node, and a canary that is pinned there refuses to share a node
    with it. The scheduler adds nominated pods to a node before all of its filters, so if the canary is kept out by
    anti-affinity, a rival would be kept out by size.
    """
    token = secrets.token_hex(8)
    mark = {names.GROUP: token}
    hold, canary = manifests.gated(manifests.pause_pod(options, Role.PROBE)), manifests.pause_pod(options, Role.PROBE)
    hold["metadata"]["labels"] |= mark
    term = {"labelSelector": {"matchLabels": mark}, "topologyKey": HOSTNAME}
    canary["spec"] |= {
        "nodeSelector": {HOSTNAME: node.hostname},
        "tolerations": [{"operator": "Exists"}],
        "affinity": {"podAntiAffinity": {REQUIRED: [term]}},
    }
    # Named here, since a pod can be stored though its creation gets no answer.
    hold["metadata"]["name"], canary["metadata"]["name"] = f"probe-hold-{token}", f"probe-canary-{token}"
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await client.create(hold)
            stored = await client.patch(path_of(hold) + "/status", {"status": {"nominatedNodeName": node.name}})
            if stored["status"].get("nominatedNodeName") != node.name:
                return False
            await client.create(canary)
            return await _verdict(client, canary)
    except TimeoutError:
        return None
    finally:
        for pod in (canary, hold):
            with contextlib.suppress(MoorageError):
                await client.delete(path_of(pod), grace=0)


async def _verdict(client: Client, canary: Manifest) -> bool | None:
    pause = 0.02
    while True:
        await asyncio.sleep(pause := min(pause * 1.5, 1))
        pod = await client.get(path_of(canary))
        if pod["spec"].get("nodeName"):
            return False
        for condition in pod["status"].get("conditions") or ():
            if condition.get("reason") == "Unschedulable":
                return True if "anti-affinity" in condition.get("message", "") else None
