"""What is on one node."""

from collections import Counter
from collections.abc import Iterator

from moorage.model.assistant import is_assistant
from moorage.model.nodes import Node
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, PODS, Resources


class NodeState:
    """Other pods are only added up, by priority: a large cluster has too many to look at one by one."""

    __slots__ = ("_others", "_pool", "_taken", "assistants", "holds", "last_to_leave", "name", "node", "pods", "ports")

    def __init__(self, name: str) -> None:
        self.name = name
        self.node: Node | None = None
        self.pods: dict[str, Pod] = {}
        """Task pods, scouts and anchors that are bound or nominated here."""
        self.holds: dict[str, Pod] = {}
        self.ports: Counter[str] = Counter()
        """The host ports of other pods."""
        self.assistants: dict[str, Pod] = {}
        """Those of the other pods that are Tekton's assistants."""
        self.last_to_leave = ""
        """The UID of the pod that last ended here."""
        self._others: dict[int, dict[str, int]] = {}
        self._pool: Resources | None = None
        self._taken: Resources | None = None

    def set_node(self, node: Node | None) -> None:
        self.node, self._pool = node, None

    def add(self, pod: Pod) -> None:
        if pod.role is Role.OTHER:
            self._count(pod, 1)
        else:
            (self.holds if pod.role is Role.HOLD else self.pods)[pod.uid] = pod
            self._taken = None

    def remove(self, pod: Pod) -> None:
        if pod.role is Role.OTHER:
            self._count(pod, -1)
        else:
            del (self.holds if pod.role is Role.HOLD else self.pods)[pod.uid]
            self._taken = None

    def _count(self, pod: Pod, sign: int) -> None:
        amounts = self._others.setdefault(pod.priority, {})
        for name, amount in pod.demand.items():
            amounts[name] = amounts.get(name, 0) + sign * amount
        if not amounts["pods"]:
            del self._others[pod.priority]
        if is_assistant(pod.labels):
            self.assistants.update({pod.uid: pod}) if sign > 0 else self.assistants.pop(pod.uid)
        if pod.constraints.ports:
            self.ports += Counter(dict.fromkeys(pod.constraints.ports, sign))
        self._pool = None

    @property
    def unused(self) -> bool:
        return not (self.node or self.pods or self.holds or self._others)

    @property
    def hostname(self) -> str:
        """Empty where the node is gone or lacks that label."""
        return (self.node and self.node.hostname) or ""

    @property
    def allocatable(self) -> Resources:
        return self.node.allocatable if self.node else NOTHING

    def others(self, from_priority: int | None = None) -> Resources:
        """What pods that are not Tekton's take. They may never end."""
        return Resources.total(
            Resources(amounts)
            for priority, amounts in self._others.items()
            if from_priority is None or priority >= from_priority
        )

    def priorities(self, of_all: bool) -> Iterator[int]:
        """Those of all the other pods, or of the ones that request something."""
        for priority, amounts in self._others.items():
            if of_all or any(amount for name, amount in amounts.items() if name != PODS):
                yield priority

    def has_a_port_of(self, pod: Pod) -> bool:
        ports = set(pod.constraints.ports)
        tasks = (other for other in self.pods.values() if other.uid != pod.uid) if ports else ()
        return not (ports.isdisjoint(self.ports) and all(ports.isdisjoint(other.constraints.ports) for other in tasks))

    @property
    def pool(self) -> Resources:
        """The room that is left once every task here has ended."""
        if self._pool is None:
            self._pool = self.allocatable - self.others()
        return self._pool

    def pool_for(self, pod: Pod) -> Resources:
        """The pool, with what `pod` could preempt."""
        if pod.preempts and any(priority < pod.priority for priority in self._others):
            return self.allocatable - self.others(pod.priority)
        return self.pool

    @property
    def taken(self) -> Resources:
        if self._taken is None:
            self._taken = Resources.total(pod.demand for pod in self.pods.values())
        return self._taken

    @property
    def free(self) -> Resources:
        """What no pod takes now. Holds do not count."""
        return self.pool - self.taken

    def free_for(self, group: str) -> Resources:
        """With the room of the group's own scouts and anchor, which make way for its tasks."""
        own = (pod for pod in self.pods.values() if pod.group == group and pod.role is not Role.TASK)
        return self.pool - (self.taken - Resources.total(pod.demand for pod in own))

    @property
    def held(self) -> Resources:
        """Each scheduler has its own holds of the same room."""
        held = NOTHING
        for scheduler in {hold.constraints.scheduler for hold in self.holds.values()}:
            own = (hold for hold in self.holds.values() if hold.constraints.scheduler == scheduler)
            held |= Resources.total(hold.requests for hold in own if hold.nominated)
        return held

    def held_against(self, pod: Pod) -> Resources:
        """The most that the holds take from that pod, pod slots included. Two schedulers' names may be profiles of one,
        which counts the holds of both."""
        holds = (hold for hold in self.holds.values() if hold.nominated and hold.priority >= pod.priority)
        return Resources.total(hold.demand for hold in holds)
