"""What the controller and the watchdog may do, and why. The manifests, `doctor` and the manual follow these tables."""

from enum import Enum

from msgspec import Struct

from moorage.controller.options import DEPLOYMENT
from moorage.kube.histories import DEFINITION
from moorage.model import names, samples
from moorage.model.errors import Manifest
from moorage.tekton.catalog import SETTINGS


class Scope(Enum):
    CLUSTER = "cluster"
    OWN = "Moorage's namespace"
    TEKTON = "Tekton's namespace"


class Grant(Struct, frozen=True):
    scope: Scope
    group: str
    resources: tuple[str, ...]
    verbs: tuple[str, ...]
    why: str
    names: tuple[str, ...] = ()
    """A list or a watch passes this limit when its field selector has the name."""

    def to_rule(self) -> Manifest:
        limit = {"resourceNames": list(self.names)} if self.names else {}
        return {"apiGroups": [self.group], "resources": list(self.resources), **limit, "verbs": list(self.verbs)}


def _grant(scope: Scope, group: str, resources: str, verbs: str, why: str, *only: str) -> Grant:
    return Grant(scope, group, tuple(resources.split()), tuple(verbs.split()), why, only)


_ALL, _OWN, _READ = Scope.CLUSTER, Scope.OWN, "list watch"
_LEASES, _WEBHOOKS = "coordination.k8s.io", "admissionregistration.k8s.io"
_CLASSES, _REVIEWS, _DEFINITIONS = "scheduling.k8s.io", "authorization.k8s.io", "apiextensions.k8s.io"

# The two objects of kube-system are granted by name in the ClusterRole, since some hosted clusters allow no Role there.
GRANTS = (
    _grant(_ALL, "", "pods", f"{_READ} create patch delete", "Count room, make anchors, lift gates, take pods back"),
    _grant(_ALL, "", "pods/status", "patch", "Nominate holds and task pods to a node"),
    _grant(_ALL, "", "nodes persistentvolumes", _READ, "Know where a task and its volumes can go"),
    _grant(_ALL, "", "namespaces resourcequotas limitranges", _READ, "Keep to each namespace's limits"),
    _grant(
        _ALL, "", "persistentvolumeclaims", f"{_READ} patch delete", "Follow claims, and clean up those of templates"
    ),
    _grant(_ALL, "", "events", "create", "Say where a run went, and why a run or a pod waits"),
    _grant(_ALL, "", "configmaps", _READ, "Detect Cluster Autoscaler", "cluster-autoscaler-status"),
    _grant(_ALL, "karpenter.sh", "nodepools nodeclaims", _READ, "Detect Karpenter, and the nodes that it is adding"),
    _grant(_ALL, "resource.k8s.io", "deviceclasses", _READ, "Know which resources no node lists"),
    _grant(_ALL, "storage.k8s.io", "storageclasses csistoragecapacities", _READ, "Know where a new volume can be made"),
    _grant(_ALL, "node.k8s.io", "runtimeclasses", _READ, "Predict a pod's overhead"),
    _grant(_ALL, "tekton.dev", "pipelineruns taskruns", f"{_READ} patch", "Follow runs, and annotate those that wait"),
    _grant(_ALL, "tekton.dev", "pipelines tasks stepactions", _READ, "Predict a run's pods"),
    _grant(_ALL, "resolution.tekton.dev", "resolutionrequests", _READ, "Read what resolvers have fetched"),
    _grant(_ALL, "metrics.k8s.io", "pods", "list", "See what running tasks use"),
    _grant(_ALL, "moorage.dev", samples.PLURAL, f"{_READ} get create update delete", "Keep what was learned"),
    _grant(_ALL, _DEFINITIONS, "customresourcedefinitions", "get", "See at the start that it exists", DEFINITION),
    _grant(_ALL, _LEASES, "leases", _READ, "Remind a restarted scheduler of the holds", "kube-scheduler"),
    _grant(_ALL, _WEBHOOKS, "mutatingwebhookconfigurations", f"{_READ} update", "Register itself", names.WEBHOOKS),
    _grant(
        _ALL, _CLASSES, "priorityclasses", "get", "See at the start that its PriorityClass exists", names.PRIORITY_CLASS
    ),
    _grant(
        _ALL,
        _REVIEWS,
        "subjectaccessreviews",
        "create",
        "Ask whether a run could have started a pod that a hold keeps out",
    ),
    _grant(_OWN, "", "namespaces", "get", "See at the start that its namespace exists"),
    _grant(_OWN, "", "pods", "get", "Read the scheduler's answer to the probe of holds"),
    _grant(_OWN, "", "pods/resize", "patch", "Resize holds"),
    _grant(_OWN, "", "events", _READ, "Read what autoscalers say about scouts"),
    _grant(_OWN, "apps", "deployments", _READ, "Make it the owner of holds and scouts", DEPLOYMENT),
    _grant(_OWN, "", "secrets", f"{_READ} update", "Share the webhook's authority", names.CERTIFICATE_SECRET),
    _grant(_OWN, _LEASES, "leases", f"{_READ} update", "Elect a leader", names.LEASE),
    _grant(_OWN, _LEASES, "leases", "create", "Make that Lease, which RBAC cannot limit by name"),
    _grant(Scope.TEKTON, "", "configmaps", _READ, "Predict pods with Tekton's defaults and flags", *sorted(SETTINGS)),
)

WATCHDOG_GRANTS = (
    _grant(
        _ALL, "", "pods", "list patch delete", "Lift gates, remove Moorage's pods, and have Tekton make a pod again"
    ),
    _grant(_ALL, "", "pods/status", "patch", "Withdraw nominations"),
    _grant(_ALL, "", "nodes persistentvolumes persistentvolumeclaims", "list", "Pin a pod only where it can run"),
    _grant(_ALL, "storage.k8s.io", "storageclasses", "list", "Pin a pod only where its volume can be made"),
    _grant(
        _ALL, "tekton.dev", "pipelineruns taskruns", "list patch", "Find a pod's assistant, and clear notes of waits"
    ),
    _grant(_OWN, "", "pods", "create", "Make the scheduler try its pending pods again, before Kubernetes 1.33"),
    _grant(_OWN, _LEASES, "leases", "get", "See whether a replica leads", names.LEASE),
)


TEAM_GRANTS = {
    "view": _grant(_ALL, "moorage.dev", samples.PLURAL, f"get {_READ}", "Run `moorage sizes`"),
    "edit": _grant(_ALL, "moorage.dev", samples.PLURAL, "delete", "Run `moorage sizes --forget`"),
}
"""What is added to Kubernetes' own roles. `edit` has all that `view` has, and `admin` all that `edit` has."""


def rules(grants: tuple[Grant, ...], scope: Scope) -> list[Manifest]:
    return [grant.to_rule() for grant in grants if grant.scope is scope]
