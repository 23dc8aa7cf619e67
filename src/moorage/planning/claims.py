"""Which claims from a run's templates go when it ends.

That is decided while the run is in flight, and stored on the claim. Only a claim with that mark is deleted, so no later
change of the settings, the run or its TaskRuns can reach a claim that was kept.
"""

from moorage.model.storage import VolumeClaim
from moorage.model.tasks import Mode
from moorage.planning.reconcile import Reconcile
from moorage.planning.state.groups import RunState
from moorage.planning.state.view import View
from moorage.planning.writes import DeleteClaim, MarkClaim, Unprotect

OUTAGE = 60.0
"""A run that ended longer than this before a leader's term ended as if Moorage were not installed."""


def reconcile_claims(view: View, state: RunState, mode: Mode, led_since: float, reconcile: Reconcile) -> None:
    """`mode` is the one that the run and the settings ask for. `led_since` is by the wall clock."""
    cluster, run = view.cluster, state.run
    for name in run.template_claims:
        key = (run.namespace, name)
        claim = cluster.claims.get(key)
        if claim is None or claim.owner != run.uid:
            continue
        if not run.done:
            _decide(view, state, mode, claim, reconcile)
        elif claim.goes_with != run.uid or state.pods or key in cluster.claim_users:
            continue
        elif not claim.deleting and run.ended > led_since - OUTAGE:
            reconcile.writes.append(DeleteClaim(claim))
        elif claim.deleting and claim.protected:
            # The finalizer waits for pods that have long ended to be deleted.
            reconcile.writes.append(Unprotect(claim))


def _decide(view: View, state: RunState, mode: Mode, claim: VolumeClaim, reconcile: Reconcile) -> None:
    """A change in flight can save a claim, as when its owner takes back the annotation, but cannot doom one."""
    run = state.run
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
