"""The claims that a run makes and mounts."""

import hashlib
from typing import get_args

from moorage.model.errors import Manifest
from moorage.model.schema.core import AccessMode, VolumeClaim
from moorage.model.schema.spelling import suggest
from moorage.model.tasks import Access
from moorage.tekton.reading import Findings, Origin

_MODES = get_args(AccessMode)


def template_claim_name(binding: Manifest, run_uid: str) -> str:
    """Of the claim that Tekton makes from a workspace's `volumeClaimTemplate`, with `coschedule: disabled`."""
    meta = (binding.get("volumeClaimTemplate") or {}).get("metadata") or {}
    return claim_name(meta.get("name") or "", binding["name"], run_uid)


def claim_name(template: str, workspace: str, owner_uid: str) -> str:
    return f"{template or 'pvc'}-{hashlib.sha256((workspace + owner_uid).encode()).hexdigest()[:10]}"


def access_of(claim: VolumeClaim, origin: Origin, findings: Findings) -> Access:
    modes, problem = claim.spec.access_modes, ""
    if not modes:
        problem = "the claim has no accessModes. Add one, such as ReadWriteOnce."
    elif odd := [mode for mode in modes if mode not in _MODES]:
        problem = f"{odd[0]!r} is not an access mode. " + suggest(odd[0], _MODES, f"Use one of {', '.join(_MODES)}.")
    elif "ReadWriteOncePod" in modes and len(set(modes)) > 1:
        problem = "ReadWriteOncePod cannot be combined with another access mode. Keep one of them."
    if problem:
        findings.refuse(origin.at("spec", "accessModes"), problem, "CouldntCreateWorkspacePVC")
    return Access.of(modes)
