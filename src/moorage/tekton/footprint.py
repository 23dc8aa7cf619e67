"""What one TaskRun's pod takes of a node: requests, claims and constraints."""

from collections import ChainMap
from contextlib import suppress
from itertools import permutations

from msgspec import Struct, ValidationError, convert
from msgspec.structs import replace

from moorage.model.constraints import Constraints, host_ports
from moorage.model.quantity import QuantityError
from moorage.model.resources import Resources
from moorage.model.schema.core import PodTemplate, VolumeClaim, amounts
from moorage.model.storage import clone_source
from moorage.model.tasks import Access, Claim, Scratch
from moorage.model.tenants import PodLimits
from moorage.tekton import admission, cost
from moorage.tekton.claims import access_of, claim_name
from moorage.tekton.limits import Limits, read_limits, step_share
from moorage.tekton.pod import Containers, Job
from moorage.tekton.reading import Origin
from moorage.tekton.resolve import Library
from moorage.tekton.schema import Binding, PipelineRun, Step
from moorage.tekton.variables import encode, waits

MAX_PERMUTED = 3


class Footprint(Struct, frozen=True):
    requests: Resources
    claims: tuple[Claim, ...]
    constraints: Constraints
    scratch: tuple[Scratch, ...]
    limits: PodLimits


class Surveyor:
    """Works out footprints for the tasks of one run, and remembers what they have in common."""

    def __init__(self, run: PipelineRun, library: Library) -> None:
        self._library = library
        self._findings = library.findings
        self._orders = _orders(read_limits(library))
        self._placements: dict[bytes, tuple[Constraints, Resources, list[str]]] = {}
        self._claims: dict[str, tuple[Claim | None, list[str]]] = {}
        for binding in run.spec.workspaces:
            if template := binding.volume_claim_template:
                name = claim_name(template.metadata.name, binding.name, run.metadata.uid)
                self._claims[name] = Claim(name, Access.of(template.spec.access_modes), binding.name), []

    def footprint(self, job: Job) -> Footprint:
        cost.spend(cost.CONTAINERS, (len(job.task.spec.steps) + len(job.task.spec.sidecars)) * len(self._orders))
        cost.watch_clock()
        bindings, template = job.bindings(), job.template()
        constraints, overhead = self._placement(template, job.origin)
        claims = [claim for name in sorted(set(job.claim_names(bindings, template))) if (claim := self._claim(name))]
        if bindings is not job.spec.workspaces and any(binding.volume_claim_template for binding in bindings):
            self._findings.unknown.append("Its TaskRun gets a claim of its own, whose name is not known before then.")
        requests, made = self._admitted(job, job.steps(""), bindings)
        constraints, limits = _with_ports(constraints, job, template), admission.pod_limits(made, overhead)
        return Footprint(requests + overhead, tuple(claims), constraints, _scratch(job, template), limits)

    def _admitted(self, job: Job, steps: list[Step], bindings: list[Binding]) -> tuple[Resources, Containers]:
        """The most that the pod may request, and its containers under the first order of the LimitRanges."""
        outcomes = []
        for tektons, servers in self._orders:
            made = job.containers(steps, bindings, tektons)
            fault = admission.admit(made, servers) or (servers and admission.beyond_pod_limits(made, servers))
            outcomes.append((Resources(admission.counted(made)), fault, made))
        requests, fault, made = outcomes[0]
        if len(outcomes) > 1:
            admitted = {requests for requests, fault, _ in outcomes if not fault}
            if len(admitted) > 1 or (admitted and any(fault for _, fault, _ in outcomes)):
                self._findings.unknown.append(
                    "The namespace's LimitRanges disagree, and are applied in no fixed order. The largest is counted."
                )
            if admitted:
                requests, fault = admitted.pop(), None
                for other in admitted:
                    requests |= other
        if fault:
            self._findings.refuse(_origin_of(fault, made, job), fault.problem, admission.REFUSED)
        return requests, made

    def _placement(self, template: PodTemplate | None, origin: Origin) -> tuple[Constraints, Resources]:
        key, unknown = encode(template), self._findings.unknown
        if known := self._placements.get(key):
            unknown += known[2]
            return known[:2]
        before = len(unknown)
        if template and waits(encode(replace(template, volumes=None)).decode()):
            unknown.append("Where it may run depends on a result.")
            template = _without_results(template)
        constraints, overhead = admission.placement(template, origin, self._library)
        self._placements[key] = constraints, overhead, unknown[before:]
        return constraints, overhead

    def _claim(self, name: str) -> Claim | None:
        findings = self._findings
        if known := self._claims.get(name):
            findings.unknown += known[1]
            return known[0]
        before, access = len(findings.unknown), Access.ONE_NODE
        if "$(" in name:
            cause = "depends on a result" if waits(name) else "has a variable that Tekton does not fill in there"
            findings.unknown.append(f"The name of claim {name} {cause}.")
        elif obj := self._library.catalog.get("PersistentVolumeClaim", self._library.namespace, name):
            access = access_of(findings.read(obj, VolumeClaim), Origin(obj), findings)
        else:
            findings.unknown.append(f"Claim {name} was not found, and is taken to be ReadWriteOnce.")
        # On paper an unfinished name still ties the tasks that share it. In a cluster nothing could mount it.
        claim = Claim(name, access) if name and (findings.strict or "$(" not in name) else None
        self._claims[name] = claim, findings.unknown[before:]
        return claim


def _with_ports(constraints: Constraints, job: Job, template: PodTemplate | None) -> Constraints:
    if containers := [{"ports": sidecar.ports} for sidecar in job.task.spec.sidecars if sidecar.ports]:
        ports = host_ports({"containers": containers, "hostNetwork": template and template.host_network})
        return replace(constraints, ports=ports)
    return constraints


def _scratch(job: Job, template: PodTemplate | None) -> tuple[Scratch, ...]:
    found = []
    for volume in (*job.task.spec.volumes, *((template and template.volumes) or ())):
        # One that the API server would refuse narrows nothing.
        with suppress(ValidationError, QuantityError):
            if volume.ephemeral:
                spec = convert(volume.ephemeral.get("volumeClaimTemplate"), VolumeClaim).spec
                size = amounts(spec.resources.requests).get("storage", 0) if spec.resources else 0
                namespace, source = clone_source(spec.data_source_ref or spec.data_source, "") or ("", "")
                block = spec.volume_mode == "Block"
                found.append(Scratch(spec.storage_class_name, size, block, "" if namespace else source))
    return tuple(found)


def _orders(limits: list[Limits]) -> list[tuple[list[Limits], list[Limits]]]:
    """Tekton and the API server each go through several LimitRanges in an order of their own."""
    of_pod = [item for item in limits if item.of_pod]
    items = [item for item in limits if not item.of_pod]
    orders = [list(order) for order in permutations(items)] if len(items) <= MAX_PERMUTED else [items, items[::-1]]
    # Orders that give the same defaults give the same pods.
    tektons = {frozenset(step_share(order, 1).items()): order for order in orders}
    servers = {_defaults(order): order for order in orders}
    return [(first, second + of_pod) for first in tektons.values() for second in servers.values()]


def _defaults(order: list[Limits]) -> tuple[frozenset[tuple[str, int]], ...]:
    requests, limits = ChainMap(*(item.default_request for item in order)), ChainMap(*(item.default for item in order))
    return frozenset(requests.items()), frozenset(limits.items())


def _without_results(template: PodTemplate) -> PodTemplate:
    selector = {key: value for key, value in (template.node_selector or {}).items() if not waits(key + value)}
    template = replace(template, node_selector=selector)
    fields = [name for name in template.__struct_fields__ if waits(encode(getattr(template, name)).decode())]
    return replace(template, **dict.fromkeys(fields))


def _origin_of(fault: admission.Fault, made: Containers, job: Job) -> Origin:
    for field, containers in (("steps", made.steps), ("sidecars", made.sidecars)):
        for index, container in enumerate(containers):
            if container is fault.container:
                return job.task.origin.at(field, index, "computeResources")
    return job.origin
