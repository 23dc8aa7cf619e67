"""Recognises a task pod that slipped past the webhook. It fails open, so nothing else would show that."""

from moorage.controller.mirror import Mirror
from moorage.model.pods import Pod, Role
from moorage.model.runs import PIPELINE_RUN
from moorage.model.tasks import Access, Mode


def slipped_past(mirror: Mirror, pod: Pod, takes_over: bool) -> bool:
    """`pod` is as the leader first sees it, so nobody has lifted its gate. In doubt the answer is no."""
    cluster = mirror.cluster
    if pod.role is not Role.TASK or pod.gated or pod.pinned or (pod.steered and not takes_over):
        return False
    run = cluster.runs.get(cluster.root_of(pod.owner))
    if run is None or (mode := mirror.runs.mode_of(pod.namespace, run.mode)) is Mode.DISABLED:
        return False
    claims = (cluster.claims.get((pod.namespace, name)) for name in pod.claims)
    return (mode.whole_run and run.kind == PIPELINE_RUN) or any(c and c.access is not Access.MANY for c in claims)
