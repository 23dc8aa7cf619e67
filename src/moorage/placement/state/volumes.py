"""Where a claim can be used."""

from collections.abc import Iterable
from functools import lru_cache

from moorage.model.pods import Pod
from moorage.model.selectors import ANYWHERE, HOSTNAME, Selector
from moorage.model.storage import ClaimKey, StorageClass, VolumeClaim
from moorage.model.tasks import Access, Claim, Scratch, Task
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.node import NodeState


def topology(cluster: Cluster, namespace: str, claims: Iterable[Claim]) -> Selector:
    """The nodes that all these claims' volumes can attach to, or can be made for."""
    selector = ANYWHERE
    for claim in claims:
        selector &= _topology(cluster, (namespace, claim.name))
    return selector


def can_run(cluster: Cluster, pod: Pod, node: NodeState) -> bool:
    """Whether the pod's own rules and its volumes allow that node."""
    reach = topology(cluster, pod.namespace, map(Claim, pod.claims))
    return misfit(node, Needs(frozenset([pod.constraints]), reach)) is None


def lockers(cluster: Cluster, pod: Pod) -> list[Pod]:
    """The other pods that have a node and one of this pod's ReadWriteOncePod claims."""
    claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims)
    keys = [(claim.namespace, claim.name) for claim in claims if claim and claim.access is Access.ONE_POD]
    return [other for key in keys for other in cluster.claim_holders[key] if other.place and other.uid != pod.uid]


def on_node(cluster: Cluster, name: str) -> Selector:
    return _on_host(cluster.node_state(name).hostname or name)


@lru_cache(maxsize=1024)
def _on_host(hostname: str) -> Selector:
    return Selector.from_labels({HOSTNAME: hostname})


def awaits_a_volume_on(cluster: Cluster, pod: Pod, node: str) -> bool:
    claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims)
    return any(claim and claim.selected_node == node and not claim.volume for claim in claims)


def _topology(cluster: Cluster, key: ClaimKey) -> Selector:
    claim = cluster.claims.get(key)
    if claim is None:
        return ANYWHERE
    if claim.volume:
        volume = cluster.volumes.get(claim.volume)
        return volume.topology if volume else ANYWHERE
    if key in cluster.promised_volumes:
        return cluster.promised_volumes[key].topology
    # A volume for many nodes is tied to the selected one only while it is being made, which no later task will see.
    if claim.selected_node and claim.access.attaches:
        return on_node(cluster, claim.selected_node)
    return _new_volume(cluster, cluster.storage_classes.get(claim.storage_class), claim, claim.source)


def _new_volume(
    cluster: Cluster, kind: StorageClass | None, wanted: VolumeClaim | Scratch, source: ClaimKey | None
) -> Selector:
    """A driver makes a clone only where its source is. One whose class rules that place out must have another way."""
    if kind is None:
        return ANYWHERE
    if not kind.provisions:
        return _with_space(cluster, kind, wanted)
    original = cluster.claims.get(source) if source else None
    beside = kind.topology
    if original and original.volume in cluster.volumes:
        beside &= cluster.volumes[original.volume].topology
    elif original and original.selected_node:
        beside &= on_node(cluster, original.selected_node)
    return beside if beside.satisfiable else kind.topology


def _with_space(cluster: Cluster, kind: StorageClass, wanted: VolumeClaim | Scratch) -> Selector:
    """The nodes with a free volume of that size and mode, or for which the class's driver says that it can make one."""
    key = (kind.name, wanted.size, wanted.block)
    if key not in cluster.places_for_volumes:
        if kind.provisions:
            places = [each.topology for each in cluster.capacities[kind.name] if each.largest >= wanted.size]
        else:
            free = (each for each in cluster.free_volumes[kind.name] if each.block == wanted.block)
            places = [each.topology for each in free if each.size >= wanted.size]
        cluster.places_for_volumes[key] = Selector.union(places)
    return cluster.places_for_volumes[key]


def scratch_topology(cluster: Cluster, namespace: str, task: Task) -> Selector:
    """Where the task's generic ephemeral volumes can be made. With no such node, the scheduler is left to say so."""
    selector = ANYWHERE
    for scratch in task.scratch:
        where = _new_volume(cluster, _class_of(cluster, scratch), scratch, (namespace, scratch.source))
        selector &= where if where.satisfiable else ANYWHERE
    return selector


def storage_space(cluster: Cluster, namespace: str, task: Task) -> Selector:
    """Where drivers report the capacity for those of the task's volumes that have yet to be made."""
    if not cluster.capacities:
        return ANYWHERE
    claims = (cluster.claims.get((namespace, claim.name)) for claim in task.claims)
    unmade = (claim for claim in claims if claim and not (claim.volume or claim.selected_node))
    wanted: list[tuple[StorageClass | None, VolumeClaim | Scratch]] = [
        *((cluster.storage_classes.get(claim.storage_class), claim) for claim in unmade),
        *((_class_of(cluster, scratch), scratch) for scratch in task.scratch),
    ]
    selector = ANYWHERE
    for kind, volume in wanted:
        if kind and kind.provisions and (where := _with_space(cluster, kind, volume)).satisfiable:
            selector &= where
    return selector


def _class_of(cluster: Cluster, scratch: Scratch) -> StorageClass | None:
    if scratch.storage_class is None:
        return next((kind for kind in cluster.storage_classes.values() if kind.default), None)
    return cluster.storage_classes.get(scratch.storage_class)


def unusable(cluster: Cluster, key: ClaimKey) -> str | None:
    """Why the scheduler would place no pod with this claim on any node, with the remedy."""
    claim = cluster.claims.get(key)
    if claim is None:
        return "does not exist. Create it, or correct the run's workspaces"
    if claim.deleting:
        return "is being deleted. Create it again once it is gone"
    if claim.volume:
        return None if claim.volume in cluster.volumes else f"is bound to the missing volume {claim.volume}. Restore it"
    kind = cluster.storage_classes.get(claim.storage_class)
    if kind is None:
        missing = f"StorageClass {claim.storage_class} does not exist" if claim.storage_class else "it has no class"
        return f"is not bound, and {missing}. Add a StorageClass or a volume for it"
    if not kind.waits_for_pod:
        return f"is not bound yet. If that lasts, check the provisioner of StorageClass {kind.name}"
    if not (kind.provisions or _topology(cluster, key).satisfiable):
        return f"is not bound, and StorageClass {kind.name} has no free volume of its size and mode. Add one"
    return None


def may_stay_on_its_node(cluster: Cluster, key: ClaimKey) -> bool:
    """Whether its first use could tie the claim to that node. A class does not say so, but its other volumes do."""
    claim = cluster.claims.get(key)
    if claim is None or claim.access is Access.MANY:
        return False
    return cluster.is_folder(key) if claim.volume else claim.storage_class not in cluster.portable_volumes
