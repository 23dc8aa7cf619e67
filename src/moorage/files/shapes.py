"""Checks the fields that Moorage reads from Kubernetes' own kinds, as the API server would."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from moorage.files.documents import Document, dig
from moorage.files.kinds import CLUSTER_SCOPED, SANDBOX
from moorage.files.lines import FieldPath
from moorage.files.spelling import meant
from moorage.model.constraints import REQUIRED
from moorage.model.errors import Manifest
from moorage.model.quantity import QuantityError, parse_quantity


@dataclass(frozen=True)
class _Required:
    shape: "_Shape"


_Shape = type | _Required | tuple[str, ...] | list["_Shape"] | dict[str, "_Shape"] | Callable[[Any], str | None]
"""A type, the allowed words, a list of a shape, a map's fields (`*` for any), or a function giving the problem."""

_NAMES: dict[type, str] = {dict: "a map", list: "a list", str: "text", int: "a whole number", bool: "true or false"}
_REMEDIES: dict[type, str] = {
    dict: "Write `key: value` lines under it, indented.",
    list: "Start each entry with `- `.",
    str: "Put it in quotes.",
    int: "Write digits, with no quotes.",
    bool: "Write true or false, with no quotes.",
}
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"


def _quantity(value: Any) -> str | None:
    if isinstance(value, dict | list | bool):
        return "is not a quantity. Write a number with an optional suffix, such as 500m, 2 or 20Gi."
    try:
        return "is negative. Write zero or more." if parse_quantity(value) < 0 else None
    except QuantityError as error:
        return f"is wrong: {error}"


def _name(pattern: str, length: int, allowed: str, end: str = "") -> Callable[[Any], str | None]:
    def check(value: Any) -> str | None:
        if not isinstance(value, str):
            return _mismatch(value, str)
        if not value or (len(value) <= length and re.fullmatch(pattern, value + end)):
            return None
        return f"is not a valid name. Use at most {length} {allowed}, and start and end with a letter or digit."

    return check


_SUBDOMAIN = (rf"{_LABEL}(?:\.{_LABEL})*", 253, "lower-case letters, digits, `-` and `.`")
_TEXTS: _Shape = {"*": str}
_QUANTITIES: _Shape = {"*": _quantity}
_RESOURCES: _Shape = {"requests": _QUANTITIES, "limits": _QUANTITIES}
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
_ACCESS: _Shape = _Required([("ReadWriteOnce", "ReadWriteOncePod", "ReadWriteMany", "ReadOnlyMany")])
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
_EXPRESSIONS: _Shape = [{"key": _Required(str), "operator": _Required(_OPERATORS), "values": [str]}]
_NODE_SELECTOR: _Shape = {"nodeSelectorTerms": [{"matchExpressions": _EXPRESSIONS, "matchFields": _EXPRESSIONS}]}
_TOLERATIONS: _Shape = [{"key": str, "operator": ("", "Equal", "Exists"), "value": str, "effect": ("", *_EFFECTS)}]
_CONTAINERS: _Shape = [{"name": _Required(str), "resources": _RESOURCES, "command": [str], "args": [str]}]
_METADATA: _Shape = _Required(
    {
        "name": _name(*_SUBDOMAIN),
        "generateName": _name(*_SUBDOMAIN, end="x"),
        "namespace": _name(_LABEL, 63, "lower-case letters, digits and `-`"),
        "labels": _TEXTS,
        "annotations": _TEXTS,
        "ownerReferences": [dict],
    }
)
_LIMIT: _Shape = {
    "type": _Required(("Container", "Pod", "PersistentVolumeClaim", "openshift.io/Image", "openshift.io/ImageStream")),
    **dict.fromkeys(("min", "max", "default", "defaultRequest", "maxLimitRequestRatio"), _QUANTITIES),
}
_SCOPE: _Shape = {"scopeName": _Required(str), "operator": _Required(_OPERATORS[:4]), "values": [str]}
_POD: _Shape = {
    "containers": _Required(_CONTAINERS),
    "initContainers": _CONTAINERS,
    "overhead": _QUANTITIES,
    "nodeName": str,
    "nodeSelector": _TEXTS,
    "affinity": {"nodeAffinity": {REQUIRED: _NODE_SELECTOR}},
    "tolerations": _TOLERATIONS,
    "priority": int,
    "priorityClassName": str,
    "schedulerName": str,
    "volumes": [{"name": _Required(str), "persistentVolumeClaim": {"claimName": _Required(str)}}],
}
_KINDS: dict[str, dict[str, _Shape]] = {
    "Node": {
        "spec": {
            "unschedulable": bool,
            "taints": [{"key": _Required(str), "value": str, "effect": _Required(_EFFECTS)}],
        },
        "status": {"allocatable": _QUANTITIES, "capacity": _QUANTITIES, "conditions": [{"type": str, "status": str}]},
    },
    "Pod": {"spec": _Required(_POD)},
    "LimitRange": {"spec": _Required({"limits": [_LIMIT]})},
    "ResourceQuota": {
        "spec": _Required({"hard": _QUANTITIES, "scopes": [str], "scopeSelector": {"matchExpressions": [_SCOPE]}})
    },
    "PersistentVolumeClaim": {
        "spec": _Required({"accessModes": _ACCESS, "resources": _RESOURCES, "storageClassName": str, "volumeName": str})
    },
    "PersistentVolume": {
        "spec": _Required(
            {
                "accessModes": _ACCESS,
                "capacity": _QUANTITIES,
                "storageClassName": str,
                "claimRef": {"name": str, "namespace": str},
                "nodeAffinity": {"required": _NODE_SELECTOR},
            }
        )
    },
    "StorageClass": {
        "provisioner": _Required(str),
        "volumeBindingMode": ("Immediate", "WaitForFirstConsumer"),
        "allowedTopologies": [{"matchLabelExpressions": [{"key": _Required(str), "values": _Required([str])}]}],
    },
    "RuntimeClass": {
        "overhead": {"podFixed": _QUANTITIES},
        "scheduling": {"nodeSelector": _TEXTS, "tolerations": _TOLERATIONS},
    },
    "PriorityClass": {"value": int, "globalDefault": bool, "preemptionPolicy": ("PreemptLowerPriority", "Never")},
    "ConfigMap": {"data": _TEXTS},
}


def check_shape(document: Document) -> None:
    """Raises an InputError for the first field that is wrong."""
    obj = document.obj
    if document.group == SANDBOX and "metadata" not in obj:
        return
    _check(document, obj, {"metadata": _METADATA, **_KINDS.get(document.kind, {})}, ())
    if not (document.name or obj["metadata"].get("generateName")):
        raise document.error(("metadata",), "it has no name. Add metadata.name or metadata.generateName.")
    if document.kind == "Node" and not (dig(obj, "status", "allocatable") or dig(obj, "status", "capacity")):
        raise document.error(("status",), "it has no size. Add status.allocatable, such as {cpu: 8, memory: 16Gi}.")


def identity(document: Document) -> tuple[str, str, str]:
    """What no two objects of a cluster share."""
    return document.kind, "" if document.kind in CLUSTER_SCOPED else document.namespace, document.name


def _check(document: Document, value: Any, shape: _Shape, path: FieldPath) -> None:
    problem: str | None = None
    if isinstance(shape, _Required):
        if value in (None, "", []):
            raise document.error(path, f"{_spelled(path)} is missing. Add it, or check its spelling and indentation.")
        shape = shape.shape
    if value is None:
        problem = "is empty. Fill it in, or remove it." if path and isinstance(path[-1], int) else None
    elif isinstance(shape, type):
        problem = _mismatch(value, shape)
    elif isinstance(shape, tuple):
        problem = None if value in shape else f"is not known. Write one of {', '.join(filter(None, shape))}."
    elif isinstance(shape, list):
        if not (problem := _mismatch(value, list)):
            for i, item in enumerate(value):
                _check(document, item, shape[0], (*path, i))
    elif isinstance(shape, dict):
        if not (problem := _mismatch(value, dict)):
            _check_spelling(document, value, shape, path)
            for key in value if "*" in shape else shape:
                _check(document, value.get(key), shape.get("*") or shape[key], (*path, key))
    elif callable(shape):
        problem = shape(value)
    if problem:
        raise document.error(path, f"{_spelled(path)} {problem}")


def _check_spelling(document: Document, value: Manifest, shape: dict[str, _Shape], path: FieldPath) -> None:
    """Shapes list only the fields that are read, so another field is wrong only if it is nearly one of those."""
    for key in () if "*" in shape else value:
        if key not in shape and (field := meant(key, tuple(shape), 0.9)):
            raise document.error((*path, key), f"there is no field {_spelled((*path, key))}. Write {field}.")


def _mismatch(value: Any, wanted: type) -> str | None:
    if type(value) is wanted:
        return None
    remedy = "Write a single value." if wanted is str and isinstance(value, dict | list) else _REMEDIES[wanted]
    return f"should be {_NAMES[wanted]}, but reads as {_NAMES.get(type(value), 'a number')}. {remedy}"


def _spelled(path: FieldPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")
