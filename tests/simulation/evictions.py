"""Promise 2 for learned sizes: tasks that use what they were known to use do not get each other evicted."""

from moorage.model.pods import Role
from moorage.model.sizes import MI, NEGLIGIBLE, Sizing
from tests.simulation.facts import require


class Evictions:
    def __init__(self, simulation, facts):
        self.simulation, self.world, self.facts = simulation, simulation.world, facts
        self._could_wait = {}
        """Whether each task pod was bound with time left to wait."""
        self._others_came = {}
        self.unforeseen = set()
        """The runs that have lost a pod to an eviction which Moorage could not prevent."""

    def see(self, kind, identity, old, new):
        if kind == "pods" and new and new.node and not (old and old.node):
            if new.role is Role.TASK:
                # A run that is over has no tasks left, and would seem to have had time to spare.
                has_time = not (self.facts.run_of(new).over or self.facts.delays.may_be_spent(old))
                self._could_wait[new.uid] = bool(new.pinned) and has_time
            elif new.role is Role.OTHER and new.requests:
                self._others_came[new.node] = self.world.now

    def check(self, victim):
        node = self.world.nodes[victim.node]
        uses = self.simulation.kubelets.memory.on(node)
        tasks = [pod for pod, use in uses.items() if pod.role is Role.TASK and use > NEGLIGIBLE]
        is_foreseen = len(tasks) > 1 and all(self._is_known(pod, node) for pod in tasks)
        is_ours = all(self._could_wait.get(pod.uid) and pod.priority == victim.priority for pod in tasks)
        is_crowded_out = self._others_came.get(node.name, 0) >= min(pod.created for pod in (victim, *tasks))
        # Nothing waits for a task that uses next to nothing.
        is_theirs = sum(uses[pod] for pod in tasks) * MI > self.facts.pool(node)["memory"]
        is_wrong = is_foreseen and is_ours and is_theirs and not is_crowded_out
        require(not is_wrong, f"2: {victim.name} is evicted beside tasks that use what they were known to use")
        self.unforeseen.add(self.facts.run_of(victim))

    def _is_known(self, pod, node):
        """Whether all earlier runs used what it does, and use that throughout, so that no time can be off."""
        run, name, case = self.facts.run_of(pod), pod.owner.split("-")[2], self.simulation.case
        if run.uid in self.facts.slipped or case.settings.sizes is not Sizing.USE:
            return False
        earlier = [lesson.tasks[name].samples[0].memory for lesson in case.taught_of(run.case)]
        peak = run.case.peak_of(name)
        return set(earlier) == {peak} and len(run.case.memory[name]) == 1 and peak * MI <= node.allocatable["memory"]
