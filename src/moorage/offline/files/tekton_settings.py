"""Tekton's own settings: its two ConfigMaps, or the TektonConfig from which its operator writes them."""

import json
from collections.abc import Sequence
from typing import Any

from moorage.model.tasks import Mode
from moorage.offline.files.documents import Document, dig

FEATURE_FLAGS = "feature-flags"
CONFIG_DEFAULTS = "config-defaults"
_NAMESPACE = "tekton-pipelines"


def is_tekton_config(document: Document) -> bool:
    return document.group == "operator.tekton.dev" and document.kind in ("TektonConfig", "TektonPipeline")


def config_maps(config: Document) -> list[Document]:
    """The ConfigMaps that the operator would write."""
    path = ("spec", "pipeline") if config.kind == "TektonConfig" else ("spec",)
    settings = dig(config.obj, *path) or {}
    if not isinstance(settings, dict):
        raise config.error(path, f"{'.'.join(path)} should be a map. Write `key: value` lines under it, indented.")
    mode(config, (*path, "coschedule"))
    data: dict[str, dict[str, str]] = {FEATURE_FLAGS: {}, CONFIG_DEFAULTS: {}}
    for key, value in settings.items():
        if not isinstance(value, dict | list | None):
            data[CONFIG_DEFAULTS if key.startswith("default-") else FEATURE_FLAGS][key] = _text(value)
    for name, values in data.items():
        if isinstance(options := dig(settings, "options", "configMaps", name, "data"), dict):
            values.update({key: _text(value) for key, value in options.items()})
    maps = (
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": _NAMESPACE}, "data": values}
        for name, values in data.items()
        if values
    )
    return [config.part(config_map, *path) for config_map in maps]


def mode_in(documents: Sequence[Document]) -> Mode | None:
    flags = (document for document in documents if (document.kind, document.name) == ("ConfigMap", FEATURE_FLAGS))
    return next(filter(None, (mode(document, ("data", "coschedule")) for document in flags)), None)


def mode(document: Document, path: tuple[str, ...]) -> Mode | None:
    value = dig(document.obj, *path)
    try:
        # Tekton reads the flag in any case.
        return None if value in (None, "") else Mode(str(value).lower())
    except ValueError:
        raise document.error(path, f"coschedule is {value!r}. Write one of {', '.join(Mode)}.") from None


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
