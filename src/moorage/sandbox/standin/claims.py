"""Claims made from templates. With `coschedule: disabled` they stay until their owner is deleted."""

from msgspec import to_builtins

from moorage.kube.client import ApiError
from moorage.model.errors import Manifest
from moorage.model.schema.core import ClaimSource
from moorage.sandbox.standin.conditions import Delay, Failure, passes
from moorage.sandbox.standin.store import Store, reference_to
from moorage.tekton.claims import claim_name
from moorage.tekton.schema import Binding

QUOTA_SECONDS = 1


async def create_claims(bindings: list[Binding], owner: Manifest, store: Store) -> list[Binding]:
    """Returns the bindings with each template replaced by its claim."""
    bound = []
    for binding in bindings:
        if binding.volume_claim_template:
            claim = template_of(binding, owner)
            claim["metadata"] |= {"namespace": owner["metadata"]["namespace"], "ownerReferences": [reference_to(owner)]}
            await _create(claim, owner, store)
            binding = Binding(binding.name, ClaimSource(claim["metadata"]["name"]), sub_path=binding.sub_path)
        bound.append(binding)
    return bound


def template_of(binding: Binding, owner: Manifest) -> Manifest:
    """The claim that a workspace's template describes, with its name but no namespace."""
    template = binding.volume_claim_template
    assert template is not None
    name = claim_name(template.metadata.name, binding.name, owner["metadata"]["uid"])
    meta = {"name": name, "labels": template.metadata.labels, "annotations": template.metadata.annotations}
    return {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": meta, "spec": to_builtins(template.spec)}


async def _create(claim: Manifest, owner: Manifest, store: Store) -> None:
    try:
        await store.create(claim)
    except ApiError as error:
        if passes(error):
            raise
        if "exceeded quota" in error.message and owner["kind"] == "PipelineRun":
            message = f"Waiting for PVC creation to succeed: {error.message}"
            raise Delay("PipelineRunPending", message, QUOTA_SECONDS) from error
        raise Failure("CouldntCreateWorkspacePVC", f"Failed to create a PVC: {error.message}") from error
