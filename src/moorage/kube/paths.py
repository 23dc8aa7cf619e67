"""URL paths of the Kubernetes API."""

from urllib.parse import quote

from moorage.model.errors import Manifest

CLUSTER_KINDS = frozenset({
    "ClusterRole", "ClusterRoleBinding", "CSIDriver", "CSINode", "CustomResourceDefinition",
    "MutatingWebhookConfiguration", "Namespace", "Node", "NodePool", "PersistentVolume", "PriorityClass",
    "RuntimeClass", "StorageClass", "SubjectAccessReview", "TektonConfig", "ValidatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding", "ValidatingWebhookConfiguration",
})  # fmt: skip


def path(api_version: str, plural: str, namespace: str = "", name: str = "") -> str:
    root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
    scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
    return f"{root}{scope}/{plural}" + (f"/{quote(name, safe=':')}" if name else "")


def collection_of(obj: Manifest) -> str:
    kind = obj["kind"]
    namespace = "" if kind in CLUSTER_KINDS else obj["metadata"].get("namespace") or "default"
    return path(obj["apiVersion"], plural_of(kind), namespace)


def path_of(obj: Manifest) -> str:
    return f"{collection_of(obj)}/{quote(obj['metadata']['name'], safe=':')}"


def plural_of(kind: str) -> str:
    word = kind.lower()
    if word.endswith("y"):
        return word[:-1] + "ies"
    return word + ("es" if word.endswith("s") else "s")
