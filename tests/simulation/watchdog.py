"""The watchdog: once no replica has led for a while, it makes the real release's steps, one request at a time."""

from moorage.model.pods import Role
from moorage.placement import release
from moorage.placement.release import Action
from moorage.placement.state.cluster import Cluster
from tests.simulation.controller import lift_gate

PATIENCE, REPEAT = 35, 10
READ = ("pods", "task_runs", "runs", "claims", "volumes", "classes", "nodes")


class Watchdog:
    def __init__(self, simulation):
        self.simulation, self.world = simulation, simulation.world
        self._replica, self._version = simulation.replica, 0
        self.world.after(PATIENCE, self._release)

    @property
    def _is_due(self):
        return self.simulation.replica is self._replica

    def _release(self):
        if self._is_due and self.world.version == self._version:
            self.world.after(REPEAT, self._release)
        elif self._is_due:
            self._version, cluster = self.world.version, Cluster()
            for item in (item for kind in READ for item in self.world.objects[kind].values()):
                cluster.apply(None, item)
            self._next(release.release_steps(cluster), dict(self.world.pods))

    def _next(self, steps, seen):
        world = self.world
        if not steps:
            world.after(0.1, self.simulation.scheduler.wake)
            world.after(REPEAT, self._release)
        elif self._is_due:
            world.note("release", steps[0].action, steps[0].name, steps[0].node, steps[0].why)
            self._make(steps[0], seen.get(steps[0].uid))
            world.soon(self._next, steps[1:], seen, typical=0.005)

    def _make(self, step, read):
        world, pod = self.world, self.world.pods.get(step.uid)
        if step.uid in world.objects["runs"]:
            world.change("runs", step.uid, waiting="")
        elif pod and step.action is Action.DELETE:
            if pod.role is not Role.TASK or read.gated or pod.version == read.version:
                self.simulation.promises.check_deletion(pod)
                world.remove("pods", pod.uid)
        elif pod:
            if pod.nominated not in ("", step.node):
                world.change("pods", pod.uid, nominated="")
            if step.action is Action.UNGATE:
                lift_gate(world, pod.uid, f"host-{step.node}" if step.node else "")
