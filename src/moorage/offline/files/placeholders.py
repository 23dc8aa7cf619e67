"""Made-up values for what only a real event provides, such as Pipelines-as-Code's `{{ revision }}`."""

import re
from dataclasses import replace

from moorage.model.schema.limits import MAX_REWRITES
from moorage.offline.files.documents import DEFAULT_NAMESPACE
from moorage.offline.files.errors import FileError
from moorage.offline.files.repository import TEKTON_FOLDER
from moorage.offline.files.source import Source

MADE_UP = "placeholder-"
"""Starts every made-up value, so that what depends on one can be told."""
PIPELINES_AS_CODE = "pipelinesascode.tekton.dev/"

_PLACEHOLDER = re.compile(rb"\{\{ *(cel:[^}\n]{1,500}?|[A-Za-z_][\w.\-\[\]'\"]{1,200}) *\}\}")
_BUILT_IN = re.compile(
    rb"revision|repo_(url|owner|name)|(source|target)_branch|source_url|target_namespace|event|event_type|sender"
    rb"|git_auth_secret|git_tag|pull_request_(number|labels)|trigger_comment|(body|headers|files)[.\[].*|cel:.*"
)
_GO_TEMPLATE_WORDS = (b"end", b"else", b"break", b"continue")


def made_up(name: str) -> str:
    """A value that is valid as text, as a label and as the name of an object."""
    return (MADE_UP + "-".join(re.findall(r"[a-z0-9]+", name.lower())))[:40].rstrip("-")


def fill(source: Source) -> tuple[Source, list[str]]:
    """The source with its placeholders filled, and their names.

    As Pipelines-as-Code does, this comes before parsing: an unquoted `{{ revision }}` is not valid YAML. A repository
    can define any other name, which counts only in files that are plainly meant for Pipelines-as-Code.
    """
    if b"{{" not in source.text:
        return source, []
    any_name = TEKTON_FOLDER in source.parts or PIPELINES_AS_CODE.encode() in source.text
    values: dict[bytes, bytes] = {}

    def value(found: re.Match[bytes]) -> bytes:
        name = found[1]
        if name not in values:
            if not (_BUILT_IN.fullmatch(name) or (any_name and name not in _GO_TEMPLATE_WORDS)):
                return found[0]
            text = DEFAULT_NAMESPACE if name == b"target_namespace" else made_up(name.decode(errors="replace"))
            values[name] = text.encode()
        is_list = name.startswith(b"files.") and source.text.endswith(b"value: ", 0, found.start())
        return b"[%s]" % values[name] if is_list else values[name]

    text, count = _PLACEHOLDER.subn(value, source.text, MAX_REWRITES + 1)
    if count > MAX_REWRITES:
        raise FileError(source.name, 0, f"the file has more than {MAX_REWRITES:,} placeholders. Fill them in first.")
    return replace(source, text=text), [name.decode(errors="replace") for name in values]
