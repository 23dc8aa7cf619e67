"""Tekton's Affinity Assistant, as v1.15.0 has it: one small pod for each run, or for each of its claims."""

import json
import math

from msgspec.structs import replace

from moorage.model import assistant, names
from moorage.model.constraints import REQUIRED, Constraints
from moorage.model.pods import Pod
from moorage.model.resources import SLOT, Resources
from moorage.model.selectors import HOSTNAME
from moorage.model.tasks import Mode

SIZE = Resources.parse({"cpu": "50m", "memory": "100Mi"}) + SLOT
_OTHERS = {"labelSelector": {"matchLabels": {assistant.COMPONENT: assistant.NAME}}, "topologyKey": HOSTNAME}
ALONE = json.dumps({"podAntiAffinity": {REQUIRED: [_OTHERS]}})


class Assistants:
    """A task that is steered must be on its assistant's node."""

    def __init__(self, stage):
        self.stage, self.world = stage, stage.world
        self._wanted = {}
        """The run and the claims of each, by its pod's name."""
        self.world.listeners.append(self._see)

    def name_for(self, run, task):
        mode = self.stage.tektons_mode(run)
        if mode.whole_run:
            return assistant.assistant_name(run.case.name)
        return (
            assistant.assistant_name(run.case.name, task.claims[0].name)
            if task.claims and mode is Mode.WORKSPACES
            else ""
        )

    def steer(self, run, pod):
        name = self.world.objects["task_runs"][pod.owner].assistant
        if name and len(pod.claims) > 1 and not self.stage.tektons_mode(run).whole_run:
            run.cancel()
        elif name:
            self.stage.scheduler.follows[pod.uid] = f"{name}-0"
        return replace(pod, steered=bool(name))

    def run_of(self, pod):
        return self._wanted[pod.name][0] if pod.name in self._wanted else None

    def _assistants(self, run):
        """The claims of each, by its name. Tekton does not look at their access modes."""
        claims = sorted({claim.name for task in run.case.tasks for claim in task.claims})
        mode, name = self.stage.tektons_mode(run), run.case.name
        if mode.whole_run:
            return {assistant.assistant_name(name): tuple(claim for claim in claims if claim in run.case.templates)}
        return {assistant.assistant_name(name, claim): (claim,) for claim in claims if mode is Mode.WORKSPACES}

    def _see(self, kind, identity, old, new):
        world = self.world
        if kind == "runs" and old is None:
            for name, claims in self._assistants(self.stage.runs[new.uid]).items():
                self._wanted[f"{name}-0"] = (self.stage.runs[new.uid], claims)
                world.soon(self._make, f"{name}-0")
        elif kind == "runs" and (new is None or (new.done and not old.done)):
            self._delete(lambda pod: self.run_of(pod).uid == old.uid)
            self._clean_up(self.stage.runs[old.uid])
        elif kind == "nodes" and new and new.cordoned:
            self._delete(lambda pod: pod.node == new.name)
        elif kind == "pods" and new is None and old.name in self._wanted:
            world.soon(self._make, old.name, typical=0.05)

    def _clean_up(self, run):
        """As before v1.11, `auto-cleanup-pvc` has no effect."""
        for name in run.case.templates if self.stage.tektons_mode(run).whole_run else ():
            self.world.after(3, self.world.remove, "claims", f"{run.case.namespace}/{name}")

    def _delete(self, which):
        for pod in self.world.pods.values():
            if pod.name in self._wanted and which(pod):
                self.world.soon(self.stage.kubelets.remove, pod.uid)

    def _make(self, name, pause=1):
        stage, (run, claims) = self.stage, self._wanted[name]
        if run.over:
            return
        # It takes the run's own selector and tolerations, but nothing of a single task.
        first, *others = (task.constraints for task in run.case.tasks)
        shared = first if all(each.node_selector == first.node_selector for each in others) else Constraints()
        labels = {assistant.COMPONENT: assistant.NAME, assistant.INSTANCE: name[:-2], names.PIPELINE_RUN: run.case.name}
        is_alone = stage.tektons_mode(run) is Mode.ISOLATE
        own = Constraints(shared.node_selector, tolerations=first.tolerations, other_affinity=ALONE if is_alone else "")
        pod = Pod(
            self.world.uid(f"assistant-{run.case.name}"), run.case.namespace, name, SIZE, claims=claims,
            priority=run.case.priority, labels=json.dumps(labels).encode(), created=math.floor(self.world.now),
            constraints=own,
        )  # fmt: skip
        pod = stage.admit_assistant(run, pod)
        if not stage.quotas.admit(pod):
            self.world.after(pause, self._make, name, min(2 * pause, 120))
            return
        stage.scheduler.assistants[pod.uid] = is_alone
        self.world.put("pods", pod.uid, pod)
