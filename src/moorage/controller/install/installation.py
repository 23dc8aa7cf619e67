"""Everything that an installation consists of, in the order in which to apply it."""

from msgspec import Struct

from moorage.controller.install.rbac import GRANTS, TEAM_GRANTS, WATCHDOG_GRANTS, Grant, Scope, rules
from moorage.controller.manifests import priority_class
from moorage.controller.options import DEPLOYMENT, SERVICE
from moorage.kube.histories import definition
from moorage.model import names
from moorage.model.constraints import PREFERRED
from moorage.model.errors import Manifest
from moorage.model.selectors import HOSTNAME

NAME = DEPLOYMENT
"""Of the Deployment, the service account, the priority class and the roles."""
WATCHDOG = f"{NAME}-watchdog"
"""Of the watchdog's Deployment, service account and roles."""
HOME = "moorage.dev/namespace"
"""On the webhook configuration, so that commands find an installation in any namespace."""
ENFORCE = "pod-security.kubernetes.io/enforce"
NO_DEFAULT_NODE_SELECTOR = {"openshift.io/node-selector": "", "scheduler.alpha.kubernetes.io/node-selector": ""}
"""Annotations of Moorage's namespace. A scout must be able to go wherever its run can."""
WEBHOOK_PORT, METRICS_PORT = 9443, 8080
KUBELET_PORT = 10250
"""The one port above 1023 that a private GKE cluster lets its control plane reach."""
HIGHEST_PRIORITY = 1_000_000_000
"""The most that a class may have unless it is Kubernetes' own. Some clusters keep those for kube-system."""

_RBAC = "rbac.authorization.k8s.io"
_LABELS = {"app.kubernetes.io/name": NAME}
CONTROLLER_LABELS = {**_LABELS, "app.kubernetes.io/component": "controller"}
WATCHDOG_LABELS = {**_LABELS, "app.kubernetes.io/component": "watchdog"}


class Installation(Struct, frozen=True):
    image: str
    namespace: str = names.NAMESPACE
    tekton_namespace: str = "tekton-pipelines"
    flags: tuple[str, ...] = ()
    """More arguments for `moorage controller`."""
    replicas: int = 2
    pull_secrets: tuple[str, ...] = ()
    priority_class: str = ""
    """One that exists. By default Moorage brings its own."""
    webhook_port: int = WEBHOOK_PORT
    metrics_port: int = METRICS_PORT
    host_network: bool = False
    watchdog: bool = True
    helm_release: str = ""
    """Where Helm made it."""


def manifests(install: Installation) -> list[Manifest]:
    namespace = install.namespace
    hooks = _object("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", names.WEBHOOKS)
    hooks["metadata"]["annotations"] = {HOME: namespace}
    budget = {"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": _selector()}
    port = {"name": "webhook", "port": 443, "targetPort": "webhook"}
    placeholders = priority_class()
    placeholders["metadata"]["labels"] = dict(_LABELS)
    histories = definition()
    histories["metadata"]["labels"] = dict(_LABELS)
    return [
        _namespace(namespace, install.host_network),
        *([] if install.priority_class else [_priority_class()]),
        placeholders,
        histories,
        *(_for_teams(role, grant) for role, grant in TEAM_GRANTS.items()),
        *(_watchdog(install) if install.watchdog else []),
        *_account(NAME, GRANTS, namespace),
        *_roles(f"{NAME}-tekton", rules(GRANTS, Scope.TEKTON), install.tekton_namespace, NAME, namespace),
        # The leader fills these two. They name no `data` and no `webhooks`, so applying them again wipes nothing.
        _object("v1", "Secret", names.CERTIFICATE_SECRET, namespace),
        hooks,
        _object("v1", "Service", SERVICE, namespace, spec={"selector": dict(CONTROLLER_LABELS), "ports": [port]}),
        _object("policy/v1", "PodDisruptionBudget", NAME, namespace, spec=budget),
        _object("apps/v1", "Deployment", NAME, namespace, spec=_deployment(install)),
    ]


def _object(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Manifest:
    meta = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(_LABELS)}
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, **fields}


def _selector() -> Manifest:
    return {"matchLabels": dict(CONTROLLER_LABELS)}


def _namespace(name: str, host_network: bool) -> Manifest:
    namespace = _object("v1", "Namespace", name)
    # No other level of Pod Security admits a pod on the host's network.
    namespace["metadata"]["labels"][ENFORCE] = "privileged" if host_network else "restricted"
    namespace["metadata"]["annotations"] = dict(NO_DEFAULT_NODE_SELECTOR)
    return namespace


def _priority_class() -> Manifest:
    why = "Keeps Moorage's controller from being preempted by the pods that it places."
    return _object("scheduling.k8s.io/v1", "PriorityClass", NAME, value=HIGHEST_PRIORITY, description=why)


def _for_teams(role: str, grant: Grant) -> Manifest:
    added = _object(f"{_RBAC}/v1", "ClusterRole", f"{NAME}-{role}", rules=[grant.to_rule()])
    added["metadata"]["labels"][f"{_RBAC}/aggregate-to-{role}"] = "true"
    return added


def _account(name: str, grants: tuple[Grant, ...], home: str) -> list[Manifest]:
    return [
        _object("v1", "ServiceAccount", name, home),
        *_roles(name, rules(grants, Scope.CLUSTER), "", name, home),
        *_roles(name, rules(grants, Scope.OWN), home, name, home),
    ]


def _roles(name: str, allowed: list[Manifest], where: str, account: str, home: str) -> list[Manifest]:
    kind = "Role" if where else "ClusterRole"
    role = {"apiGroup": _RBAC, "kind": kind, "name": name}
    subject = {"kind": "ServiceAccount", "name": account, "namespace": home}
    return [
        _object(f"{_RBAC}/v1", kind, name, where, rules=allowed),
        _object(f"{_RBAC}/v1", f"{kind}Binding", name, where, roleRef=role, subjects=[subject]),
    ]


def _deployment(install: Installation) -> Manifest:
    template = _template(install, NAME, CONTROLLER_LABELS, _controller(install))
    spread = {"maxSkew": 1, "topologyKey": HOSTNAME, "whenUnsatisfiable": "ScheduleAnyway"}
    template["spec"]["topologySpreadConstraints"] = [{**spread, "labelSelector": _selector()}]
    rolling = {"maxSurge": 1, "maxUnavailable": 0}
    if install.host_network:
        template["spec"] |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
        # A further replica would need a further node, since each takes its node's ports.
        rolling = {"maxSurge": 0, "maxUnavailable": 1}
    return {
        "replicas": install.replicas,
        "selector": _selector(),
        "strategy": {"type": "RollingUpdate", "rollingUpdate": rolling},
        "template": template,
    }


def _controller(install: Installation) -> Manifest:
    return {
        "name": "controller",
        "args": [
            "controller",
            f"--namespace={install.namespace}",
            f"--tekton-namespace={install.tekton_namespace}",
            f"--listen=:{install.webhook_port}",
            f"--metrics-listen=:{install.metrics_port}",
            *install.flags,
        ],
        "ports": [
            {"name": "webhook", "containerPort": install.webhook_port},
            {"name": "metrics", "containerPort": install.metrics_port},
        ],
        # The Service goes on sending requests for a moment after a pod is told to stop.
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
        # A limit on CPU would throttle the webhook, which the API server waits for.
        "resources": {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "1Gi"}},
    }


def _watchdog(install: Installation) -> list[Manifest]:
    container = {
        "name": "watchdog",
        "args": ["watchdog", f"--namespace={install.namespace}", f"--metrics-listen=:{install.metrics_port}"],
        "ports": [{"name": "metrics", "containerPort": install.metrics_port}],
        # The limit is for a release, which reads all pods. The CPU lets it finish in time on a busy node.
        "resources": {"requests": {"cpu": "100m", "memory": "96Mi"}, "limits": {"memory": "1Gi"}},
    }
    template = _template(install, WATCHDOG, WATCHDOG_LABELS, container)
    # The loss of a node should not take the controller and the watchdog together.
    apart = {"weight": 100, "podAffinityTerm": {"topologyKey": HOSTNAME, "labelSelector": _selector()}}
    template["spec"]["affinity"] = {"podAntiAffinity": {PREFERRED: [apart]}}
    spec = {"replicas": 1, "selector": {"matchLabels": dict(WATCHDOG_LABELS)}, "template": template}
    return [
        *_account(WATCHDOG, WATCHDOG_GRANTS, install.namespace),
        _object("apps/v1", "Deployment", WATCHDOG, install.namespace, spec=spec),
    ]


def _template(install: Installation, account: str, labels: dict[str, str], own: Manifest) -> Manifest:
    """`own` is the part of the container that differs between the controller and the watchdog."""

    def probe(path: str, **timing: int) -> Manifest:
        return {"httpGet": {"path": path, "port": "metrics"}, "timeoutSeconds": 5, **timing}

    container = own | {
        "image": install.image,
        "livenessProbe": probe("/healthz", periodSeconds=10, failureThreshold=6),
        "readinessProbe": probe("/readyz", periodSeconds=2),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [{"name": "tmp", "mountPath": "/tmp"}],
    }
    pod: Manifest = {
        "serviceAccountName": account,
        "priorityClassName": install.priority_class or NAME,
        "nodeSelector": {"kubernetes.io/os": "linux"},
        # No user is named, so that OpenShift can assign one. The image has its own.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        "volumes": [{"name": "tmp", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}}],
    }
    if install.pull_secrets:
        pod["imagePullSecrets"] = [{"name": name} for name in install.pull_secrets]
    scrape = {"prometheus.io/scrape": "true", "prometheus.io/port": str(install.metrics_port)}
    return {"metadata": {"labels": dict(labels), "annotations": scrape}, "spec": pod}
