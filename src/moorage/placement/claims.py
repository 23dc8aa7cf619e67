"""Which claims from a run's templates go when it ends.

That is decided while the run is in flight, and stored on the claim. Only a claim with that mark is deleted, so no later
change of the settings, the run or its TaskRuns can reach a claim that was kept.
"""

from moorage.model.storage import VolumeClaim
from moorage.model.tasks import Mode
from moorage.placement.reconcile import Reconcile
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.groups import RunState
from moorage.placement.state.view import View
from moorage.placement.writes import DeleteClaim, MarkClaim, Unprotect

OUTAGE = 60.0
"""A run that ended longer than this before a leader's term ended as if Moorage were not installed."""


def outlived(cluster: Cluster, wall: float) -> set[str]:
    """For a new leader: the runs whose claims stay, marked or not."""
    owners = (cluster.runs.get(claim.owner) for claim in cluster.claims.values() if claim.goes_with)
    return {run.uid for run in owners if run and run.done and run.ended < wall - OUTAGE}


def reconcile_claims(view: View, state: RunState, has_outlived: bool, reconcile: Reconcile) -> None:
    cluster, run = view.cluster, state.run
    for name in run.template_claims:
        key = (run.namespace, name)
        claim = cluster.claims.get(key)
        if claim is None or claim.owner != run.uid:
            continue
        if not run.done:
            _decide(view, state, claim, reconcile)
        elif claim.goes_with != run.uid or state.pods or key in cluster.claim_users:
            continue
        elif not (claim.deleting or has_outlived):
            reconcile.writes.append(DeleteClaim(claim))
        elif claim.deleting and claim.protected:
            # The finalizer waits for pods that have long ended to be deleted.
            reconcile.writes.append(Unprotect(claim))


def _decide(view: View, state: RunState, claim: VolumeClaim, reconcile: Reconcile) -> None:
    """A change in flight can save a claim, as when its owner takes back the annotation, but cannot doom one."""
    run = state.run
    # Not the state's mode, which follows what Tekton's flag was for each TaskRun.
    mode = view.mode_of(run.namespace, run.mode)
    is_tektons = not view.settings.take_over and any(part.steered for part in state.parts)
    goes = mode is not Mode.DISABLED and (mode.whole_run or run.auto_cleanup) and not is_tektons
    if claim.goes_with == run.uid:
        reconcile.writes += [] if goes else [MarkClaim(claim, "")]
    elif goes and not claim.deleting and _began_under_these_settings(view, state):
        reconcile.writes.append(MarkClaim(claim, run.uid))


def _began_under_these_settings(view: View, state: RunState) -> bool:
    """A pod that follows the assistant was made before its namespace opted in, or while Moorage was down."""
    cluster = view.cluster
    pods = (pod for part in state.parts for pod in cluster.owned_pods[part.uid])
    return state.run.created >= cluster.policy.since and not any(pod.steered for pod in pods)
