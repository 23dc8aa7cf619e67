"""The fields and plugins of kustomize 5, and which of them name something to load. Any other is refused."""

from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from moorage.model.errors import Manifest
from moorage.model.schema.values import MERGE


class Unrenderable(Exception):
    """The message is the cause, as a clause."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause)
        self.remedy = remedy


class Role(Enum):
    FILE = auto()
    KEYED_FILE = auto()
    """`PATH` or `KEY=PATH`."""
    PATCH = auto()
    """A file, or the patch itself."""
    OBJECTS = auto()
    """A file, or a folder with a kustomization."""
    PLUGINS = auto()
    """As `OBJECTS`, or the text itself. Its objects configure plugins, and so can name further files."""

    def is_inline(self, entry: str) -> bool:
        return self in (Role.PATCH, Role.PLUGINS) and ("\n" in entry or "{" in entry)

    def path_in(self, entry: str) -> str:
        return entry.split("=", 1)[-1] if self is Role.KEYED_FILE else entry


Shape = Mapping[str, "Shape | Role"]
"""Keys are in lower case. Each may hold a list of what is given for it."""
Change = Callable[[Role, str], str]

_WITH_PATH: Shape = {"path": Role.FILE}
_GENERATOR: Shape = {"files": Role.KEYED_FILE, "envs": Role.FILE, "env": Role.FILE}
_KUSTOMIZATION: Shape = {
    **dict.fromkeys(("resources", "bases", "components"), Role.OBJECTS),
    **dict.fromkeys(("generators", "transformers", "validators"), Role.PLUGINS),
    **dict.fromkeys(("crds", "configurations"), Role.FILE),
    **dict.fromkeys(("openapi", "patches", "patchesjson6902", "replacements"), _WITH_PATH),
    **dict.fromkeys(("configmapgenerator", "secretgenerator"), _GENERATOR),
    "patchesstrategicmerge": Role.PATCH,
}
_LOAD_NOTHING = frozenset({
    "apiversion", "kind", "metadata", "nameprefix", "namesuffix", "namespace", "commonlabels", "labels",
    "commonannotations", "images", "imagetags", "replicas", "vars", "sortoptions", "generatoroptions", "buildmetadata",
})  # fmt: skip
_PLUGINS: dict[str, Shape] = {
    **dict.fromkeys(("ConfigMapGenerator", "SecretGenerator"), _GENERATOR),
    **dict.fromkeys(("PatchTransformer", "PatchJson6902Transformer"), _WITH_PATH),
    "PatchStrategicMergeTransformer": {"paths": Role.PATCH},
    "ReplacementTransformer": {"replacements": _WITH_PATH},
    "ValueAddTransformer": {"targetfilepath": Role.FILE},
    "IAMPolicyGenerator": {},
    **{
        f"{name}Transformer": {}
        for name in (
            "Annotations", "Hash", "ImageTag", "Label", "Namespace", "Prefix", "PrefixSuffix", "ReplicaCount", "Suffix",
        )
    },
}  # fmt: skip


def entries_in(kustomization: Manifest) -> list[tuple[Role, str]]:
    """All that can be told, also of one that is refused."""
    found: list[tuple[Role, str]] = []

    def note(role: Role, entry: str) -> str:
        found.append((role, entry))
        return entry

    for key, value in kustomization.items():
        try:
            _rewritten({key: value}, _KUSTOMIZATION, note)
        except Unrenderable:
            continue
    return found


def rewritten_kustomization(kustomization: Manifest, change: Change) -> Manifest:
    """A copy in which each entry that names something is what `change` gives for it."""
    for key in kustomization:
        if key.casefold().startswith("helm"):
            raise Unrenderable(f"{key} needs Helm, which Moorage does not run")
        if key.casefold() not in _KUSTOMIZATION and key.casefold() not in _LOAD_NOTHING:
            raise Unrenderable(f"{key} is no field of a kustomization that Moorage knows")
    return _rewritten(kustomization, _KUSTOMIZATION, change)


def rewritten_plugin(plugin: Manifest, change: Change) -> Manifest:
    if plugin["apiVersion"] != "builtin" or plugin["kind"] not in _PLUGINS:
        raise Unrenderable(f"the plugin {plugin['kind']} would run a program, which Moorage does not allow")
    return _rewritten(plugin, _PLUGINS[plugin["kind"]], change)


def _rewritten(fields: Manifest, shape: Shape, change: Change) -> Manifest:
    if MERGE in fields:
        # Kustomize writes a plugin's fields out and reads them again, which could turn this into a merge.
        raise Unrenderable(f"a key {MERGE} is in quotes")

    def one(key: str, value: Any) -> Any:
        # Kustomize takes keys in any letter case, and by Unicode's rules.
        inner = shape[key.casefold()]
        if value is None or value == "":
            return value
        if isinstance(inner, Role) and isinstance(value, str):
            return change(inner, value)
        if not isinstance(inner, Role) and isinstance(value, dict):
            return _rewritten(value, inner, change)
        raise Unrenderable(f"an entry of {key} is not {'text' if isinstance(inner, Role) else 'a map'}")

    copy = dict(fields)
    for key, value in fields.items():
        if key.casefold() in shape:
            copy[key] = [one(key, item) for item in value] if isinstance(value, list) else one(key, value)
    return copy
