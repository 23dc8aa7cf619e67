"""Tekton's `config-defaults` and `feature-flags`."""

from typing import Any, TypeVar

from msgspec import to_builtins

from moorage.model.constraints import Constraints
from moorage.model.schema.core import Amounts, ConfigMap, PodTemplate, Requirements, amounts
from moorage.tekton.catalog import Catalog
from moorage.tekton.reading import Findings, Origin
from moorage.tekton.schema import Binding

T = TypeVar("T")

MAX_MATRIX = 10_000
"""The widest matrix that is predicted, whatever Tekton is set to allow."""


class Settings:
    def __init__(self, catalog: Catalog, findings: Findings) -> None:
        self._findings = findings
        self._origin, self._defaults = self._data(catalog, "config-defaults")
        _, self._flags = self._data(catalog, "feature-flags")

        self.native_sidecars = self.enabled("enable-kubernetes-sidecar")
        self.results_sidecar = self._flags.get("results-from", "").lower() == "sidecar-logs"
        self.max_matrix = min(self._number("default-max-matrix-combinations-count", 256), MAX_MATRIX)
        self.timeout_minutes = self._number("default-timeout-minutes", 60)
        self.resolver = self._defaults.get("default-resolver-type", "")
        self.service_account = self._defaults.get("default-service-account", "default")
        self.managed_by = self._defaults.get("default-managed-by-label-value", "tekton-pipelines")
        self.pod_template = self._embedded("default-pod-template", PodTemplate)
        self.binding = self._embedded("default-task-run-workspace-binding", Binding)
        self.container_resources = self._container_resources("default-container-resource-requirements")

    def assistant_rules(self) -> Constraints:
        """The cluster's selector and tolerations for the pods of the Affinity Assistant."""
        template = self._embedded("default-affinity-assistant-pod-template", PodTemplate) or PodTemplate()
        spec = {"nodeSelector": template.node_selector, "tolerations": to_builtins(template.tolerations)}
        return Constraints.from_pod_spec(spec)

    def enabled(self, flag: str) -> bool:
        return self._flags.get(flag, "").lower() in ("true", "t", "1")

    def rules_out(self, flag: str, needed: str) -> bool:
        """Whether the flag is set to something else. Files seldom hold all of a cluster's flags, so unset allows."""
        return self._flags.get(flag, needed).lower() != needed

    def _data(self, catalog: Catalog, name: str) -> tuple[Origin, dict[str, str]]:
        config = catalog.get("ConfigMap", "", name)
        if config is None:
            return Origin({}), {}
        data = self._findings.read(config, ConfigMap).data
        return Origin(config, ("data",)), {key: str(value) for key, value in data.items() if value is not None}

    def _number(self, key: str, default: int) -> int:
        try:
            return int(self._defaults.get(key, default))
        except ValueError:
            self._findings.refuse(self._origin.at(key), f"{key} is not a whole number. Write one such as {default}.")
            return default

    def _map(self, key: str) -> dict[Any, Any]:
        if not (text := self._defaults.get(key)):
            return {}
        from moorage.tekton.documents import load  # YAML is slow to import, and most clusters set none of these.

        try:
            value = load(text)
            if value is None or isinstance(value, dict):
                return value or {}
            cause = "it is not a map"
        except ValueError as error:
            cause = str(error)
        self._findings.refuse(self._origin.at(key), f"{key} cannot be read: {cause}. Correct its YAML.")
        return {}

    def _embedded(self, key: str, kind: type[T]) -> T | None:
        value = self._map(key)
        return self._findings.read_part(value, kind, self._origin.at(key), quoting=True) if value else None

    def _container_resources(self, key: str) -> dict[str, tuple[Amounts | None, Amounts]]:
        """Requests and limits by entry. Requests that are not written are None, which Tekton tells from empty."""
        entries = {}
        for name, value in self._map(key).items():
            read = self._findings.read_part(value or {}, Requirements, self._origin.at(key))
            if read.requests or read.limits:
                requests = None if value.get("requests") is None else amounts(read.requests)
                entries[str(name)] = requests, amounts(read.limits)
        return entries
