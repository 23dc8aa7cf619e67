"""Joins what is left of each PipelineRun: its own object, its TaskRuns and their pods."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from moorage.cli.audit.history import Binding, History, PipelineRunFacts
from moorage.cli.inspection.snapshot import Snapshot
from moorage.cli.inspection.task_runs import TaskRunFacts
from moorage.model.pods import Pod, Role
from moorage.model.runs import PIPELINE_RUN, RunRecord
from moorage.model.tasks import Access


class TaskTrace(Struct, frozen=True):
    name: str
    facts: TaskRunFacts
    pods: list[Pod]


class RunTrace(Struct):
    """An outermost PipelineRun, with the tasks of its child pipelines."""

    run: RunRecord
    pipelines: list[PipelineRunFacts]
    tasks: list[TaskTrace]
    shares_claim: bool = False
    """Whether a ReadWriteOnce claim of its is for several of its pods, or for another run too."""
    claim_is_gone: bool = False
    """Whether that rests on a claim which could not be looked up."""

    @property
    def bindings(self) -> list[Binding]:
        return [binding for pipeline in self.pipelines for binding in pipeline.bindings]

    @property
    def is_tied(self) -> bool:
        """Whether its tasks have to share a node, so that it matters who chooses it."""
        return self.shares_claim or any(task.facts.assistant for task in self.tasks)

    @property
    def lacks_task_runs(self) -> bool:
        return self.run.done and len(self.tasks) < sum(pipeline.task_runs for pipeline in self.pipelines)

    @property
    def lacks_pods(self) -> bool:
        """A pod that Tekton deleted at a timeout does not count, since its TaskRun tells enough."""
        return any(task.facts.reached_node and not (task.pods or task.facts.timed_out) for task in self.tasks)

    @property
    def timed_out(self) -> bool:
        return self.pipelines[0].timed_out or any(task.facts.timed_out for task in self.tasks)

    @property
    def states_requests(self) -> bool | None:
        """None where the Tasks that would say so are gone, or yet to be resolved."""
        if any(p.states_requests for p in self.pipelines) or any(task.facts.requests for task in self.tasks):
            return True
        resolved = any(task.facts.requests is not None for task in self.tasks) and not self.lacks_task_runs
        return False if resolved or self.pipelines[0].states_requests is False else None


def traces(snapshot: Snapshot, history: History) -> list[RunTrace]:
    """Newest first."""
    cluster = snapshot.cluster
    found = {
        uid: RunTrace(run, [history.pipeline_runs[uid]], [])
        for uid, run in cluster.runs.items()
        if run.kind == PIPELINE_RUN and not run.parent
    }
    for uid, part in cluster.runs.items():
        if not (part.parent and (trace := found.get(cluster.root_of(uid)))):
            continue
        if part.kind == PIPELINE_RUN:
            trace.pipelines.append(history.pipeline_runs[uid])
        else:
            pods = [pod for pod in cluster.owned_pods[uid] if pod.role is Role.TASK]
            trace.tasks.append(TaskTrace(part.pipeline_task or part.name, history.task_runs[uid], pods))
    runs_of_claim = Counter(
        (trace.run.namespace, claim) for trace in found.values() for claim in {each.claim for each in trace.bindings}
    )
    for trace in found.values():
        accesses = list(_shared_claims(snapshot, trace, runs_of_claim))
        trace.shares_claim = any(access is not Access.MANY for access in accesses)
        trace.claim_is_gone = None in accesses and set(accesses) <= {None, Access.MANY}
    return sorted(found.values(), key=lambda trace: (-trace.run.created, trace.run.namespace, trace.run.name))


def _shared_claims(
    snapshot: Snapshot, trace: RunTrace, runs_of_claim: Counter[tuple[str, str]]
) -> Iterator[Access | None]:
    """The access of each claim that has several users. None for one that cannot be looked up."""
    for binding in trace.bindings:
        key = (trace.run.namespace, binding.claim)
        # A workspace that Tekton propagates shows only in the TaskRuns.
        pods = max(binding.pods, sum(any(map(binding.is_named, task.facts.claims)) for task in trace.tasks))
        if pods > 1 or (pods and runs_of_claim[key] > 1):
            claim = snapshot.cluster.claims.get(key)
            access = binding.template or (claim.access if claim else None)
            # The controller takes an unbound claim for a hostPath, to be safe. An audit counts only what is known.
            yield Access.MANY if access is Access.ONE_FOLDER and not snapshot.cluster.is_folder(key) else access
