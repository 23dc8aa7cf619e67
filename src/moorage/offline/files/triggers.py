"""Lifts the objects that Tekton Triggers would create out of their templates."""

import re
from collections.abc import Iterator
from typing import Any

from moorage.model.schema.limits import MAX_ALIASED_BYTES, MIB, Allowance
from moorage.offline.files.documents import Document, dig, maps_in, objects_in
from moorage.offline.files.errors import FileError
from moorage.offline.files.lines import FieldPath
from moorage.offline.files.placeholders import MADE_UP, made_up

_VARIABLE = re.compile(r"\$\((?:tt\.params\.([\w.-]+)|uid)\)")


def templates_in(document: Document) -> list[tuple[FieldPath, Any]]:
    """The spec of a TriggerTemplate, or those that are written into a Trigger or an EventListener."""
    if document.group != "triggers.tekton.dev":
        return []
    spec = document.obj.get("spec")
    if document.kind == "TriggerTemplate":
        return [(("spec",), spec)]
    triggers: list[tuple[FieldPath, Any]] = [(("spec",), spec)]
    triggers += ((("spec", "triggers", i), trigger) for i, trigger in enumerate(maps_in(dig(spec, "triggers"))))
    return [((*path, "template", "spec"), found) for path, t in triggers if (found := dig(t, "template", "spec"))]


def lift(document: Document, path: FieldPath, spec: Any, allowance: Allowance) -> Iterator[Document]:
    """The template's objects, with each parameter's default or else a made-up value."""
    field = "resourceTemplates" if dig(spec, "resourceTemplates") else "resourcetemplates"
    templates = dig(spec, field)
    if not (templates and isinstance(templates, list)):
        raise document.error((*path, field), f"{field} should be a list of objects. Start each with `- apiVersion:`.")
    defaults = {
        str(p.get("name")): str(p["default"]) for p in maps_in(spec.get("params")) if p.get("default") is not None
    }

    def value(found: re.Match[str]) -> str:
        name = found[1]
        text = "uid" if name is None else defaults[name] if name in defaults else made_up(name)
        allowance.aliased -= len(text)
        if allowance.aliased < 0:
            problem = f"parameters stand for more than {MAX_ALIASED_BYTES // MIB} MiB of text. Use fewer of them."
            raise document.error(path, problem)
        return text

    def render(part: Any) -> Any:
        if isinstance(part, dict):
            return {render(key): render(inner) for key, inner in part.items()}
        if isinstance(part, list):
            return [render(inner) for inner in part]
        return _VARIABLE.sub(value, part) if isinstance(part, str) else part

    for lifted in objects_in(document.source, document.line, render(templates), (*document.path, *path, field)):
        if isinstance(lifted, FileError):
            raise lifted
        if lifted is not None:
            namespace = dig(lifted.obj, "metadata", "namespace")
            if isinstance(lifted.obj.get("metadata"), dict) and (not namespace or MADE_UP in str(namespace)):
                yield lifted.with_metadata(namespace=dig(document.obj, "metadata", "namespace"))
            else:
                yield lifted
