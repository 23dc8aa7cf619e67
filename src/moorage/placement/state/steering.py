"""What Tekton's assistant means for a group under `--take-over`: whose it is, and which nodes it would allow."""

from collections.abc import Iterable

from moorage.model.assistant import INSTANCE
from moorage.model.constraints import Constraints
from moorage.model.neighbours import read_labels
from moorage.model.nodes import Node
from moorage.model.pods import Pod, Role
from moorage.model.resources import Resources
from moorage.model.tasks import Mode
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import refusal
from moorage.placement.state.groups import GroupState
from moorage.placement.state.node import NodeState


def assistants_of(cluster: Cluster, group: GroupState) -> list[Pod]:
    return [pod for pod in cluster.assistants_in(group.run.uid) if serves(pod, group)]


def serves(pod: Pod, group: GroupState) -> bool:
    if group.layout.mode.whole_run:
        return True
    return any(claim.ties and claim.name in pod.claims for task in group.tasks for claim in task.claims)


def has_assistant_on(cluster: Cluster, task: Pod, node: NodeState) -> bool:
    """For a task that still follows its assistant, which need not be one that Moorage has gated.

    A pod can be seen before its TaskRun, which wakes no node. Until then any assistant of its namespace may be its own.
    """
    owner = cluster.runs.get(task.owner)
    pods = (*node.assistants.values(), *(pod for pod in node.pods.values() if pod.role is Role.ASSISTANT))
    here = (pod for pod in pods if pod.node and pod.namespace == task.namespace)
    return any(owner is None or read_labels(pod.labels).get(INSTANCE) == owner.assistant for pod in here)


def node_rules(cluster: Cluster, group: GroupState) -> set[Constraints]:
    """Those of its assistants. Many clusters keep CI on a pool only through the assistant's pod template."""
    rules = (pod.constraints for pod in assistants_of(cluster, group))
    return {Constraints(each.node_selector, each.node_affinity, each.tolerations) for each in rules}


def awaits_its_assistant(cluster: Cluster, group: GroupState) -> bool:
    """Whether Tekton has given it an assistant that has not been seen yet. That may rule out nodes, and can be the
    group's anchor."""
    if cluster.assistant_mode is Mode.DISABLED or assistants_of(cluster, group):
        return False
    return any(record.assistant for pod in group.waiting if (record := cluster.runs.get(pod.owner)))


def can_follow(task: Constraints, requests: Resources, assistant: Constraints, its_nodes: Iterable[Node]) -> bool:
    """False where the task asks for another kind of node than the assistant has, and would be stuck behind it.

    A pool with no node yet is no such case, since an autoscaler may add one.
    """
    has_nodes = False
    for node in its_nodes:
        if refusal(node, task) is None and all(node.allocatable[name] for name in requests if "/" in name):
            return True
        has_nodes = True
    return not has_nodes and (task.selector & assistant.selector).satisfiable
