"""The names that Tekton gives to what it makes."""

import hashlib
import re

LONGEST = 63
_HEAD = LONGEST - 32
_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")

is_label = _LABEL.fullmatch


def child_name(parent: str, suffix: str) -> str:
    """Knative's rule: a name that would be too long has a digest in it."""
    if len(parent) + len(suffix) <= LONGEST:
        return parent + suffix
    if len(suffix) < _HEAD:
        return parent[: _HEAD - len(suffix)] + _md5(parent) + suffix
    return shortened(parent[:_HEAD] + _md5(parent + suffix) + suffix)


def run_names(run: str, task: str, count: int) -> list[str]:
    """Of the TaskRuns, CustomRuns or child PipelineRuns of one pipeline task."""
    if count == 1:
        return [child_name(run, f"-{task}")]
    names = [child_name(run, f"-{task}-{index}") for index in range(count)]
    stem = child_name(run, f"-{task}")[: LONGEST - len(f"-{count}")]
    return [name if name.endswith(f"-{index}") else f"{stem}-{index}" for index, name in enumerate(names)]


def shortened(name: str) -> str:
    return name[:LONGEST].rstrip("-._")


def volume_name(workspace: str) -> str:
    digest = 0x811C9DC5  # FNV-1a, 32 bits
    for byte in workspace.encode():
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return f"ws-{digest:x}0000"[:8]


def made_up_uid(namespace: str, name: str) -> str:
    digest = _md5(f"{namespace}/{name}")
    return "-".join((digest[:8], digest[8:12], digest[12:16], digest[16:20], digest[20:]))


def _md5(text: str) -> str:
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()
