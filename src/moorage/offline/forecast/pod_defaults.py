"""What the API server fills in when it admits a Pod that is written by hand."""

from collections.abc import Sequence

from moorage.model.errors import Manifest
from moorage.model.resources import Resources, scheduled_requests
from moorage.model.tenants import with_overhead
from moorage.tekton.limits import Limits


def fill_resources(spec: Manifest, limit_ranges: Sequence[Limits]) -> None:
    """A limit stands in for a missing request before any LimitRange is asked."""
    requested: set[str] = set()
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        limits = resources.get("limits", {})
        requests = limits | resources.get("requests", {})
        requested.update(requests)
        for item in limit_ranges:
            limits = Resources(item.default).to_manifest() | limits
            requests = Resources(item.default_request).to_manifest() | requests
        resources.update(limits=limits, requests=requests)
    if resources := spec.get("resources"):
        # The limit of the pod as a whole stands in only for what no container requests.
        limits = {name: limit for name, limit in resources.get("limits", {}).items() if name not in requested}
        resources["requests"] = limits | resources.get("requests", {})


def fill_runtime(spec: Manifest, runtime_class: Manifest) -> None:
    scheduling = runtime_class.get("scheduling", {})
    spec.setdefault("overhead", runtime_class.get("overhead", {}).get("podFixed", {}))
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | scheduling.get("nodeSelector", {})
    spec["tolerations"] = [*spec.get("tolerations", ()), *scheduling.get("tolerations", ())]


def total_limits(spec: Manifest) -> Resources:
    """They add up as requests do, and those of the pod as a whole replace those of its containers."""

    def of(holder: Manifest) -> Resources:
        return Resources.parse(holder.get("resources", {}).get("limits"))

    init = ((of(each), each.get("restartPolicy") == "Always") for each in spec.get("initContainers", ()))
    summed = scheduled_requests(map(of, spec["containers"]), init)
    return with_overhead(
        Resources(dict(summed.items()) | dict(of(spec).items())), Resources.parse(spec.get("overhead"))
    )
