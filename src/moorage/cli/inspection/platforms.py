"""Finds platforms that give each pod its capacity, where there is no node to share and no room to hold."""

from collections import Counter

from moorage.cli.inspection.checks import Check, Result
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model.nodes import Node
from moorage.model.resources import PODS, SLOT
from moorage.model.wording import counted

FARGATE = "EKS Fargate runs each pod on a node of its own, so tasks cannot share one."
VIRTUAL = "A virtual kubelet runs each pod somewhere else, so tasks on it share no machine and no room can be held."
AUTOPILOT = (
    "GKE Autopilot makes nodes to fit the pending pods, restricts node selectors, "
    "and raises each anchor's requests to its billed minimum."
)
ONE_SLOT = "A node that takes a single pod has no place for a task beside its anchor."


def check(nodes: list[Node]) -> Check:
    if not nodes:
        return Check(Result.SKIPPED, "There is no node yet.")
    causes = Counter(cause for node in nodes if (cause := _why_not(node)))
    if not causes:
        return Check(Result.OK, f"{counted(len(nodes), 'node')} that tasks can share.")
    why = " ".join(causes)
    if causes.total() == len(nodes):
        remedy = "Run Tekton on ordinary nodes. Or go without Moorage, and give workspaces ReadWriteMany claims."
        return Check(Result.FAILED, f"Moorage cannot work on any node of this cluster. {why}", remedy)
    remedy = "Keep task pods and Moorage's namespace on the other nodes."
    return Check(Result.WARNING, f"Moorage cannot work on {causes.total()} of {len(nodes)} nodes. {why}", remedy)


async def check_nodes(client: Client) -> Check:
    return check([Node.from_manifest(node) for node in await client.items(path("v1", "nodes"))])


def _why_not(node: Node) -> str:
    if node.labels.get("eks.amazonaws.com/compute-type") == "fargate":
        return FARGATE
    taints = {taint.key for taint in node.taints}
    if node.labels.get("type") == "virtual-kubelet" or "virtual-kubelet.io/provider" in taints:
        return VIRTUAL
    # Nodes of GKE's standard clusters begin with "gke-".
    if node.name.startswith("gk3-"):
        return AUTOPILOT
    return ONE_SLOT if node.allocatable[PODS] == SLOT[PODS] else ""
