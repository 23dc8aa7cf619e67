"""The cluster that a user's files describe, read by the controller's decoders into the controller's view of one."""

from collections.abc import Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from moorage.kube.objects import read_claim, read_quota, read_storage_class, read_volume
from moorage.kube.pods import decode_pod
from moorage.model.constraints import Constraints
from moorage.model.errors import Manifest
from moorage.model.nodes import Node
from moorage.model.pods import Pod
from moorage.model.resources import NOTHING, Resources
from moorage.model.selectors import HOSTNAME, ZONE, Selector
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access, Claim
from moorage.model.tenants import Quota
from moorage.offline.forecast.attachments import Attachments, driver_of
from moorage.offline.forecast.pod_defaults import total_limits
from moorage.offline.forecast.pools import NodePool
from moorage.offline.forecast.stored import Stored
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Needs, misfit
from moorage.placement.state.quotas import charge
from moorage.placement.state.volumes import topology

_SANDBOX = "sandbox.moorage.dev/"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_BOUND_TO: dict[str, str] = {
    f"{_SANDBOX}anywhere": "",
    **dict.fromkeys((f"{_SANDBOX}zonal", "ebs.csi.aws.com", "kubernetes.io/aws-ebs"), ZONE),
    **dict.fromkeys((f"{_SANDBOX}local", "rancher.io/local-path", "topolvm.io", "openebs.io/local"), HOSTNAME),
}
"""Provisioners whose volumes always stay within one value of a label. Others have regional options, or no topology."""


class Storage(Struct, frozen=True):
    """Where a claim's volume is or may be made."""

    reach: Selector
    bound_to: str
    """The label whose value the volume keeps from the node where it is first used."""
    certain: bool
    """False where `bound_to` is only what is usual."""
    user: Pod | None
    """A pod that has the claim, and may never end."""
    key: ClaimKey
    driver: str
    """The CSI driver, whose limit on a node the volume counts against."""


class GivenCluster:
    def __init__(self, objects: Sequence[Manifest]) -> None:
        self._stored = stored = Stored(objects)
        self._provisioners = {kind["metadata"]["name"]: kind["provisioner"] for kind in stored.storage_classes}
        self.view = view = Cluster()
        for obj in objects:
            if obj["kind"] == "Node":
                view.apply(None, Node.from_manifest(obj))
        # Before the pods, which may name a node that is not given.
        self.nodes = list(view.nodes.values())
        self._add_storage()
        lasting = [(self._placed(obj), obj["spec"]) for obj in stored.pods if not _is_scripted(obj)]
        pods = [pod for pod, _ in lasting if pod.node]
        for pod in pods:
            view.apply(None, pod)
        for quota in map(read_quota, stored.quotas):
            view.apply(None, _charged(quota, lasting))
        self._volumes = {volume["metadata"]["name"]: volume for volume in stored.volumes}
        self.attachments = Attachments(stored.csi_nodes, pods, {key: self._driver(key) for key in view.claims})
        self.node_pools = [NodePool(pool) for pool in stored.node_pools]

    def pools(self, priority_class: str) -> list[Resources]:
        """For each of `nodes`, what other pods leave to a pod of this class."""
        found = self._stored.priority_class(priority_class)
        pod = Pod(
            "", "", "", NOTHING, priority=found.get("value", 0), preempts=found.get("preemptionPolicy") != "Never"
        )
        return [state.pool_for(pod) for state in self.nodes]

    def storage(self, claim: Claim, namespace: str, template: Manifest | None) -> Storage:
        """`template` is the `volumeClaimTemplate` that the claim is made from, if any."""
        key = (namespace, claim.name)
        if template:
            # No run has a UID yet, so the claims of two runs can have one name. The later replaces the earlier.
            self.view.apply(self.view.claims.get(key), read_claim(self._stored.claim_from(template, *key)))
        users = self.view.claim_users[key] if claim.ties else []
        bound_to, certain = self._bound_to(key, claim.access)
        reach = topology(self.view, namespace, [claim])
        return Storage(reach, bound_to, certain, users[-1] if users else None, key, self._driver(key))

    def _driver(self, key: ClaimKey) -> str:
        claim = self.view.claims.get(key)
        return (
            driver_of(self._volumes.get(claim.volume), self._provisioners.get(claim.storage_class, "")) if claim else ""
        )

    def _bound_to(self, key: ClaimKey, access: Access) -> tuple[str, bool]:
        claim = self.view.claims.get(key)
        if claim and claim.volume:
            return "", True
        provisioner = self._provisioners.get(claim.storage_class, "") if claim else ""
        if provisioner in _BOUND_TO:
            return _BOUND_TO[provisioner], True
        if provisioner == _NO_PROVISIONER:
            return HOSTNAME, False
        return "" if access is Access.MANY else ZONE, False

    def _add_storage(self) -> None:
        volumes = [read_volume(volume) for volume in self._stored.volumes]
        for volume in volumes:
            self.view.apply(None, volume)
        with_volumes = {volume.storage_class for volume in volumes}
        for kind in map(read_storage_class, self._stored.storage_classes):
            # Where a class makes no volumes and none of its own is given, nothing is known of them.
            if kind.provisions or kind.name in with_volumes:
                self.view.apply(None, kind)
        for claim in map(read_claim, self._stored.claims):
            self.view.apply(None, claim)

    def _placed(self, manifest: Manifest) -> Pod:
        """The pod where it is bound, or else on the only node that it can go to, or else on none."""
        _, pod = decode_pod("", msgspec.json.encode(manifest))
        if pod.node:
            return pod
        needs = Needs(frozenset([Constraints.from_pod_spec(manifest["spec"])]))
        suitable = (state.name for state in self.nodes if misfit(state, needs) is None)
        first, second = next(suitable, None), next(suitable, None)
        return replace(pod, node=first) if first and not second else pod


def _is_scripted(pod: Manifest) -> bool:
    """Whether the sandbox may delay it, or end it."""
    return any(key.startswith(_SANDBOX) for key in pod["metadata"].get("annotations", ()))


def _charged(quota: Quota, pods: Sequence[tuple[Pod, Manifest]]) -> Quota:
    """Pods may be outside a scope, and counting too few of them never makes a false failure."""
    counted = ((pod, spec) for pod, spec in pods if pod.namespace == quota.namespace and not quota.scoped)
    return replace(quota, used=Resources.total(charge(pod.demand, total_limits(spec)) for pod, spec in counted))
