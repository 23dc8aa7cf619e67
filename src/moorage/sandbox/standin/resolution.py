"""Makes sure that what a reference names can be looked up, through a ResolutionRequest where Tekton would use one."""

import base64
import hashlib

from msgspec import to_builtins

from moorage.model.errors import Manifest
from moorage.sandbox.standin.conditions import Condition, Delay, Failure, condition_of, mark, time_left
from moorage.sandbox.standin.install import VERSIONS
from moorage.sandbox.standin.store import Store, reference_to
from moorage.tekton.resolve import RESOLVER_LABEL, Library, answers, names_of
from moorage.tekton.schema import Ref
from moorage.tekton.variables import encode

PATIENCE_SECONDS = 5
"""How long someone else has to answer for a resolver other than `cluster`. Tekton waits a minute."""


async def obtain(kind: str, ref: Ref, owner: Manifest, store: Store, library: Library) -> None:
    """Raises Delay while a resolver is awaited, and Failure when it has no answer."""
    namespace = owner["metadata"]["namespace"]
    if not (resolver := library.resolver_of(ref)):
        await store.fetch(kind, namespace, ref.name)
        return None
    asked = (r for r in store.owned("ResolutionRequest", owner["metadata"]["uid"]) if answers(r, ref, resolver))
    request = next(asked, None) or await store.create(_request(ref, resolver, owner))
    if request.get("status", {}).get("data"):
        return None
    if resolver == "cluster":
        params = {param.name: str(param.value) for param in ref.params}
        if found := await store.fetch(kind, params.get("namespace") or namespace, params.get("name", "")):
            status: Manifest = {"data": base64.b64encode(encode(found)).decode()}
            mark(status, Condition(True))
            return await store.set_status(request, status)
    elif condition_of(request).succeeded is None:
        left = time_left(request["metadata"]["creationTimestamp"], PATIENCE_SECONDS)
        if left > 0:
            raise Delay(f"Resolving{kind}Ref", f"{owner['kind']} is awaiting a remote resource", left)
    reason = f"CouldntGet{kind}" if owner["kind"] == "PipelineRun" else "TaskRunResolutionFailed"
    what = " ".join([kind, *names_of(ref)[:1]])
    raise Failure(reason, f"The {resolver} resolver did not fetch {what}. Add its file, or pass --tasks DIR.")


def _request(ref: Ref, resolver: str, owner: Manifest) -> Manifest:
    digest = hashlib.sha256(owner["metadata"]["uid"].encode() + encode(ref)).hexdigest()[:32]
    return {
        "apiVersion": VERSIONS["ResolutionRequest"],
        "kind": "ResolutionRequest",
        "metadata": {
            "name": f"{resolver[:30]}-{digest}",
            "namespace": owner["metadata"]["namespace"],
            "labels": {RESOLVER_LABEL: resolver},
            "ownerReferences": [reference_to(owner)],
        },
        "spec": {"params": to_builtins(ref.params), **({"url": ref.name} if ref.name else {})},
    }
