"""What the API server adds to a pod, and what it refuses: defaults, LimitRanges and RuntimeClasses."""

import re
from typing import get_args

from msgspec import Struct, to_builtins

from moorage.model.constraints import REQUIRED, UNCONSTRAINED, Constraints
from moorage.model.errors import Manifest
from moorage.model.quantity import format_quantity
from moorage.model.resources import NOTHING, Resources
from moorage.model.schema.core import Amounts, Effect, Operator, PodTemplate, RuntimeClass
from moorage.model.tenants import PodLimits, with_overhead
from moorage.tekton.limits import Limits
from moorage.tekton.pod import Container, Containers
from moorage.tekton.reading import Origin
from moorage.tekton.resolve import Library

REFUSED = "PodCreationFailed"
_NAME = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_LABEL_KEY, _LABEL_VALUE = re.compile(rf"([-a-z0-9.]{{1,253}}/)?{_NAME}"), re.compile(f"({_NAME})?")
_OPERATORS, _EFFECTS = get_args(Operator), get_args(Effect)
_NATIVE = frozenset({"cpu", "memory", "ephemeral-storage"})


class Fault(Struct):
    container: Container | None
    problem: str


def admit(made: Containers, limits: list[Limits]) -> Fault | None:
    """Fills in each container's requests and limits, and says why the pod would be refused."""
    fault = None
    for container in made.steps + made.sidecars + made.init:
        # A limit stands in for a missing request before any LimitRange is asked.
        if container.limits:
            container.requests = container.limits | container.requests
        for item in limits:
            container.requests = item.default_request | container.requests
            container.limits = item.default | container.limits
        if (container.limits or limits or not _NATIVE.issuperset(container.requests)) and fault is None:  # noqa: SIM102
            if problem := _invalid(container) or _beyond(container.requests, container.limits, limits, False):
                fault = Fault(container, f"container {container.name} {problem}")
    return fault


def counted(made: Containers) -> Amounts:
    """What the scheduler counts. Tekton's init containers end before any sidecar starts, native or not."""
    total: Amounts = {}
    for container in made.steps + made.sidecars:
        requests = container.requests
        for name in requests:
            total[name] = total[name] + requests[name] if name in total else requests[name]
    for container in made.init:
        for name, amount in container.requests.items():
            total[name] = max(total.get(name, 0), amount)
    return total


def beyond_pod_limits(made: Containers, limits: list[Limits]) -> Fault | None:
    if not any(item.of_pod for item in limits):
        return None
    problem = _beyond(counted(made), _counted_limits(made), limits, True)
    return Fault(None, f"the pod {problem}") if problem else None


def pod_limits(made: Containers, overhead: Resources) -> PodLimits:
    containers, unstated = made.init + made.steps + made.sidecars, set()
    for name in ("cpu", "memory"):
        if not all(name in container.requests for container in containers):
            unstated.add(name)
        if not all(name in container.limits for container in containers):
            unstated.add(f"limits.{name}")
    return PodLimits(with_overhead(Resources(_counted_limits(made)), overhead), frozenset(unstated))


def _counted_limits(made: Containers) -> Amounts:
    parts = made.steps, made.sidecars, made.init
    return counted(Containers(*([Container(c.name, c.step, c.limits, {}) for c in part if c.limits] for part in parts)))


def _invalid(container: Container) -> str:
    for name, request in container.requests.items():
        limit, asked = container.limits.get(name), f"requests {format_quantity(request, name)} of {name}"
        if limit is not None and request > limit:
            return f"{asked}, above its limit of {format_quantity(limit, name)}. Lower the request or raise the limit."
        if name in _NATIVE or "kubernetes.io/" in name:
            continue
        if "/" not in name and not name.startswith("hugepages-"):
            return f"asks for {name!r}, which is not a resource. Write cpu, memory, ephemeral-storage or DOMAIN/NAME."
        if request % 1000:
            return f"{asked}, which comes only in whole units. Set it on one step, not on the whole task."
        if request != limit:
            return f"{asked}, which cannot be overcommitted. Set a limit that equals the request."
    return ""


def _beyond(requests: Amounts, ceilings: Amounts, limits: list[Limits], of_pod: bool) -> str:
    for item in limits:
        if item.of_pod != of_pod:
            continue
        where = f"LimitRange {item.name}"
        for name, least in item.min.items():
            if requests.get(name, -1) < least:
                return f"requests less {name} than the {format_quantity(least, name)} that {where} demands. Raise it."
        for name, most in item.max.items():
            if name not in ceilings:
                return f"has no limit of {name}, which {where} demands. Set one."
            if max(ceilings[name], requests.get(name, 0)) > most:
                return f"may use more {name} than the {format_quantity(most, name)} that {where} allows. Lower it."
        for name, ratio in item.ratio.items():
            request, limit = requests.get(name), ceilings.get(name)
            if not request or not limit or limit * 1000 > ratio * request:
                return f"needs a {name} limit of at most {ratio / 1000:g} times its request for {where}. Set both."
    return ""


def placement(template: PodTemplate | None, origin: Origin, library: Library) -> tuple[Constraints, Resources]:
    """Where the pod may run, and its RuntimeClass's overhead."""
    if template is None:
        return UNCONSTRAINED, NOTHING
    spec, overhead, findings = to_builtins(template), NOTHING, library.findings
    if name := template.runtime_class_name:
        if obj := library.catalog.get("RuntimeClass", "", name):
            runtime = findings.read(obj, RuntimeClass)
            own, theirs = template.node_selector or {}, runtime.scheduling.node_selector
            if clash := [key for key in theirs if own.get(key, theirs[key]) != theirs[key]]:
                problem = f"the pod template and RuntimeClass {name} select different values of {clash[0]}. Change one."
                findings.refuse(origin, problem, REFUSED)
            spec["nodeSelector"] = own | theirs
            spec["tolerations"] = to_builtins([*(template.tolerations or ()), *runtime.scheduling.tolerations])
            overhead = Resources.parse(runtime.overhead.pod_fixed)
        else:
            findings.unknown.append(f"RuntimeClass {name} was not found, so its overhead and selector are left out.")
    if problem := _unschedulable(spec):
        findings.refuse(origin, problem, REFUSED)
    return Constraints.from_pod_spec(spec), overhead


def _unschedulable(spec: Manifest) -> str:
    """What the API server refuses in a selector or a toleration."""
    for key, value in spec.get("nodeSelector", {}).items():
        if not (_LABEL_KEY.fullmatch(key) and _LABEL_VALUE.fullmatch(value)):
            remedy = "Give the task that parameter" if "$(" in key + value else "Use letters, digits, '-', '_' and '.'"
            return f"the node selector {key}: {value} is not a label. {remedy}."
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    for term in required.get("nodeSelectorTerms", ()):
        for expression in term.get("matchExpressions", ()):
            if (operator := expression["operator"]) not in _OPERATORS:
                return f"the node affinity has the operator {operator!r}. Use one of {', '.join(_OPERATORS)}."
    for toleration in spec.get("tolerations", ()):
        if (effect := toleration.get("effect", "NoSchedule")) not in _EFFECTS:
            return f"a toleration has the effect {effect!r}. Use one of {', '.join(_EFFECTS)}."
    return ""
