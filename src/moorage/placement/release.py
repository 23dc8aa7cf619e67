"""What must be done so that the cluster works without a controller.

The watchdog relies on this when the controller cannot stay up. So it uses no prediction and no flag, only what pods,
claims and runs say themselves.
"""

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import chain

from msgspec import Struct

from moorage.model import assistant
from moorage.model.neighbours import read_labels
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.selectors import HOSTNAME
from moorage.model.storage import ClaimKey
from moorage.model.tasks import Access, Claim
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.fit import Cause, Needs, misfit, shortage
from moorage.placement.state.volumes import topology

_AssistantKey = tuple[str, str]
"""The namespace and name of an assistant's StatefulSet."""
_LEFT = "left to the scheduler"


class Action(StrEnum):
    UNGATE = "ungate"
    """Lifts the gate, pins the pod if the step has a node, and withdraws a nomination to any other node."""
    DELETE = "delete"
    CLEAR = "clear"
    """Removes a run's note that it waits, or withdraws a pod's nomination."""


class Step(Struct, rename="camel"):
    action: Action
    what: str
    """A pod's role, or the kind of a run."""
    namespace: str
    name: str
    uid: str
    node: str = ""
    """Where a task pod or an assistant is pinned."""
    why: str = ""
    error: str = ""


def release_steps(cluster: Cluster) -> list[Step]:
    """Anchors go first, to free the claims. Holds go last, so that no rival gets the room before the gates are up."""
    owned = [pod for uid in cluster.owned_pods for pod in cluster.owned_pods[uid]]
    scouts = [pod for group in cluster.scouts for pod in cluster.scouts[group]]
    anchors = [pod for pod in owned if pod.role is Role.ANCHOR]
    holds = [pod for node in cluster.nodes.values() for pod in node.holds.values()]
    return [
        *(_step(Action.DELETE, pod) for pod in _oldest_first([*scouts, *anchors, *cluster.probes.values()])),
        *_Release(cluster, _oldest_first(pod for pod in owned if pod.role is Role.TASK)).steps(),
        *(_step(Action.DELETE, pod) for pod in _oldest_first(holds)),
        *(Step(Action.CLEAR, r.kind, r.namespace, r.name, r.uid) for r in cluster.runs.values() if r.waiting),
    ]


def _step(action: Action, pod: Pod, node: str = "", why: str = "") -> Step:
    return Step(action, pod.role.value, pod.namespace, pod.name, pod.uid, node, why)


def _oldest_first(pods: Iterable[Pod]) -> list[Pod]:
    return sorted(pods, key=lambda pod: (pod.created, pod.namespace, pod.name))


def _waits(pod: Pod) -> bool:
    return pod.live and not (pod.node or pod.deleting)


class _Release:
    """Keeps together the pods that share a claim or an assistant. A pin is for good, so it needs a node that suits."""

    def __init__(self, cluster: Cluster, tasks: list[Pod]) -> None:
        self._cluster, self._tasks = cluster, tasks
        self._of_run: dict[str, list[Pod]] = {}
        self._followers: dict[_AssistantKey, list[Pod]] = {}
        self._sharers: dict[ClaimKey, list[Pod]] = {}
        self._assistant_node: dict[_AssistantKey, str] = {}
        self._claim_node: dict[ClaimKey, str] = {}
        self._given: dict[str, Resources] = {}
        for pod in tasks:
            self._of_run.setdefault(cluster.root_of(pod.owner), []).append(pod)
            if key := self._assistant_of(pod):
                self._followers.setdefault(key, []).append(pod)
            elif pod.gated and _waits(pod) and not self._is_over(pod):
                for claim in self._ties(pod):
                    self._sharers.setdefault(claim, []).append(pod)

    def steps(self) -> Iterator[Step]:
        """Assistants come first. A run's later pods will follow them, so its waiting pods must too."""
        for key, pod in self._assistants():
            step = self._for_assistant(pod, self._followers.get(key, []))
            self._assistant_node[key] = step.node if step else self._cluster.bound_for(pod)
            if step:
                yield step
        for pod in filter(_waits, self._tasks):
            step = self._for_task(pod)
            keeps_nomination = step is None or (step.action is Action.UNGATE and step.node == pod.nominated)
            if keeps_nomination and self._has_idle_nomination(pod):
                yield _step(Action.CLEAR, pod, why=f"it cannot start on node {pod.nominated} now")
            if step:
                yield step

    def _assistants(self) -> Iterator[tuple[_AssistantKey, Pod]]:
        """Also those that Moorage never gated, which the cluster's view counts among the other pods."""
        cluster = self._cluster
        namespaces = dict.fromkeys(namespace for namespace, _ in self._followers)
        others = (pod for namespace in namespaces for pod in cluster.in_namespace[namespace] if pod.role is Role.OTHER)
        for pod in others:
            if assistant.is_assistant(pod.labels) and not pod.deleting:
                yield (pod.namespace, read_labels(pod.labels).get(assistant.INSTANCE, "")), pod
        for pod in _oldest_first(cluster.assistants.values()):
            if pod.live and not pod.deleting:
                yield (pod.namespace, pod.name.removesuffix("-0")), pod

    def _for_assistant(self, pod: Pod, followers: list[Pod]) -> Step | None:
        if pod.role is not Role.ASSISTANT:
            return None
        waiting = [each for each in followers if _waits(each) and not self._is_over(each)]
        run = self._cluster.run_of_assistant(pod)
        folder = self._folder_node(pod, run)
        if pod.gated:
            homes = (home for home in self._homes(pod, run, followers) if not self._bar(waiting, home[0], pod))
            suitable = chain(homes, self._kept_by_a_service(pod, waiting))
            node, why = (folder, "its run's files are there") if folder else next(suitable, ("", _LEFT))
            return self._ungate(pod, node, why)
        node = self._cluster.bound_for(pod)
        if folder and folder == node:
            return None
        if pod.node:
            # Its group was about to move. Where no task of Moorage's waits, this is the assistant's usual lot.
            is_in_use = any(each.live and each.node == node for each in followers)
            ours = [each for each in waiting if each.gated or each.pinned]
            can_move = ours and not is_in_use and self._roomiest(ours, pod)
            bar = self._bar(ours, node) if can_move else ""
        else:
            bar = self._bar([], node, pod)
        return _step(Action.DELETE, pod, why=f"its node {bar}; its StatefulSet makes it again") if bar else None

    def _for_task(self, pod: Pod) -> Step | None:
        if not (pod.gated or pod.pinned):
            return None
        if self._is_over(pod):
            return _step(Action.DELETE, pod, why="its TaskRun is over")
        if key := self._assistant_of(pod):
            return self._follow(pod, self._assistant_node.get(key, ""))
        run = self._cluster.root_of(pod.owner)
        folder = self._folder_node(pod, run)
        if pod.gated:
            return self._ungate(pod, *((folder, "its run's files are there") if folder else self._choose(pod, run)))
        node = self._cluster.by_hostname.get(pod.pinned, "")
        bar = "" if folder and folder == node else self._bar([pod], node)
        return _step(Action.DELETE, pod, why=f"its node {bar}; Tekton makes it again") if bar else None

    def _follow(self, pod: Pod, node: str) -> Step | None:
        """The webhook took the pod's affinity to its assistant, and only a new pod can have it again."""
        if node and not self._bar([pod], node):
            if pod.gated:
                return self._ungate(pod, node, "its assistant is there")
            if self._cluster.by_hostname.get(pod.pinned) == node:
                return None
        return _step(Action.DELETE, pod, why="Tekton makes it again, to follow its assistant")

    def _choose(self, pod: Pod, run: str) -> tuple[str, str]:
        for (_, claim), user, node in self._users(pod):
            if bar := self._bar([pod], node):
                return "", f"node {node} {bar}, so it cannot start before pod {user.name} stops using claim {claim}"
        # The webhook gates a pod that no claim ties only for its size, or where the whole run shares a node.
        mates = [] if self._ties(pod) or pod.lone else self._of_run[run]
        for node, why in self._homes(pod, run, mates):
            if not self._bar([pod], node):
                return node, why
        together = self._tied_to(pod)
        if len(together) > 1 and (node := self._roomiest(together)):
            return node, "with the pods that it is tied to"
        return "", _LEFT

    def _ungate(self, pod: Pod, node: str, why: str) -> Step:
        if node:
            self._claim_node |= dict.fromkeys(self._ties(pod), node)
            self._given[node] = self._given.get(node, NOTHING) + pod.demand
        return _step(Action.UNGATE, pod, node, why)

    def _homes(self, pod: Pod, run: str, mates: list[Pod]) -> Iterator[tuple[str, str]]:
        """The nodes that the pod has a reason to go to, the strongest first. `mates` belong with it, claim or not."""
        cluster, ties = self._cluster, self._ties(pod)
        for (_, claim), _, node in self._users(pod):
            yield node, f"claim {claim} is in use there"
        for key in ties:
            if key in self._claim_node and self._access(key).attaches:
                yield self._claim_node[key], "with the pods that it is tied to"
        group = [*mates, *(each for each in self._of_run.get(run, ()) if self._shares(each, ties))]
        anchors = [each for each in cluster.owned_pods[run] if each.role is Role.ANCHOR]
        anchors = [each for each in anchors if self._shares(each, ties) or (mates and not ties)]
        now = (cluster.bound_for(each) for each in (*group, *anchors) if each.live)
        before = (each.node for each in reversed(_oldest_first(group)))
        for node in filter(None, (*now, *before)):
            yield node, "its group is there"
        for key in ties:
            if key in self._claim_node:
                yield self._claim_node[key], "with the pods that it is tied to"

    def _users(self, pod: Pod) -> Iterator[tuple[ClaimKey, Pod, str]]:
        """The other pods that keep one of its claims on a node, and will not be deleted."""
        for key in self._ties(pod):
            for user in self._cluster.claim_users[key] if self._access(key).attaches else ():
                if not (user.gated or user.role is Role.ANCHOR) and (node := self._cluster.bound_for(user)):
                    yield key, user, node

    def _kept_by_a_service(self, pod: Pod, tasks: list[Pod]) -> Iterator[tuple[str, str]]:
        """A pod that is not Tekton's may never let go of a claim, so its node is the best hope even when full."""
        for (_, claim), user, node in self._users(pod):
            is_service = user.role is Role.OTHER and not assistant.is_assistant(user.labels)
            if is_service and not self._bar(tasks, node, pod, self._cluster.node_state(node).allocatable - user.demand):
                yield node, f"claim {claim} is in use there"

    def _folder_node(self, pod: Pod, run: str) -> str:
        """Where its run has written to a node's folder. Waiting for that node is better than finding no files."""
        folders = [key for key in self._ties(pod) if self._cluster.is_folder(key)]
        writers = (each for each in reversed(self._of_run.get(run, ())) if self._shares(each, folders))
        return next((each.node for each in writers if self._cluster.node_state(each.node).hostname), "")

    def _has_idle_nomination(self, pod: Pod) -> bool:
        """A nomination keeps other pods out. The scheduler withdraws none of a pod that is gated or cannot preempt."""
        if not pod.nominated:
            return False
        node = self._cluster.node_state(pod.nominated)
        if pod.other_gates:
            return True
        if pod.gated:
            staying = (each.demand for each in node.pods.values() if each.role in (Role.TASK, Role.ASSISTANT))
            return not Resources.total(staying).fits(node.pool)
        has_victims = node.pool_for(pod) != node.pool or any(p.priority < pod.priority for p in node.pods.values())
        return bool(pod.refused) and not (pod.preempts and has_victims)

    def _assistant_of(self, pod: Pod) -> _AssistantKey | None:
        record = self._cluster.runs.get(pod.owner)
        return (pod.namespace, record.assistant) if record and record.assistant else None

    def _is_over(self, pod: Pod) -> bool:
        return pod.owner in self._cluster.runs and self._cluster.runs[pod.owner].done

    def _access(self, key: ClaimKey) -> Access:
        claim = self._cluster.claims.get(key)
        return claim.access if claim else Access.ONE_NODE

    def _ties(self, pod: Pod) -> list[ClaimKey]:
        keys = ((pod.namespace, name) for name in pod.claims)
        return [key for key in keys if self._access(key) is not Access.MANY]

    def _shares(self, pod: Pod, claims: list[ClaimKey]) -> bool:
        return any((pod.namespace, name) in claims for name in pod.claims)

    def _tied_to(self, pod: Pod) -> list[Pod]:
        found, seen = [pod], {pod.uid}
        for each in found:
            for other in (other for key in self._ties(each) for other in self._sharers.get(key, ())):
                if other.uid not in seen:
                    seen.add(other.uid)
                    found.append(other)
        return found

    def _roomiest(self, tasks: list[Pod], beside: Pod | None = None) -> str:
        nodes = [name for name in sorted(self._cluster.nodes) if not self._bar(tasks, name, beside)]
        return max(nodes, key=self._spare, default="")

    def _spare(self, node: str) -> tuple[int, int]:
        room = self._cluster.node_state(node)
        tasks = Resources.total(pod.demand for pod in room.pods.values() if pod.role is Role.TASK)
        spare = room.pool - tasks - self._given.get(node, NOTHING)
        return spare["memory"], spare["cpu"]

    def _bar(self, tasks: list[Pod], node: str, beside: Pod | None = None, pool: Resources | None = None) -> str:
        """Why the assistant `beside`, or one of the tasks next to it, could not run there even after other tasks."""
        room = self._cluster.node_state(node)
        if room.node and not room.hostname:
            return f"has no label {HOSTNAME}"
        sized = [(pod, pod.demand + beside.demand if beside else pod.demand) for pod in tasks]
        for pod, size in [(beside, beside.demand), *sized] if beside else sized:
            volumes = topology(self._cluster, pod.namespace, map(Claim, pod.claims))
            for_tasks = room.pool_for(pod) if pool is None else pool
            found = misfit(room, Needs(frozenset([pod.constraints]), volumes), size, for_tasks)
            if found is None:
                continue
            if found.cause is Cause.VOLUME:
                return f"cannot reach the volumes of pod {pod.name}"
            return found.rule or f"has only {shortage(size, found.room)} for tasks"
        return ""
