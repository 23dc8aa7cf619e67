"""One view of the cluster, fed by watches. It indexes what it is given, and notes what each change touches."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from moorage.model import names
from moorage.model.autoscaling import Autoscaler, Verdict
from moorage.model.constraints import UNCONSTRAINED
from moorage.model.neighbours import read_labels
from moorage.model.nodes import DeviceClass, Node
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.runs import PIPELINE_RUN, RunRecord
from moorage.model.selectors import Selector
from moorage.model.sizes import UNKNOWN, History, Size, Usage
from moorage.model.storage import Capacity, ClaimKey, StorageClass, Volume, VolumeClaim
from moorage.model.tasks import Access, Mode
from moorage.model.tenants import LimitRange, Namespace, Quota, Reach
from moorage.placement.settings import Policy, Settings
from moorage.placement.state.changes import Changes, Shape
from moorage.placement.state.index import Index, K, V
from moorage.placement.state.node import NodeState

Storage = VolumeClaim | Volume | StorageClass | Capacity
Tenancy = Namespace | Quota | LimitRange
Item = Pod | Node | DeviceClass | RunRecord | Storage | Tenancy | Autoscaler | Verdict | History

PLENTY = 1000 * 1000
"""A thousand devices."""


class Expected(NamedTuple):
    """What a run goes by."""

    sizes: Mapping[str, Size]
    """By TaskRun."""
    seconds: float
    """The longest that the rest of it has taken. 0 where that is not known."""


class Cluster:
    def __init__(self) -> None:
        self.changes = Changes()
        self.broken_watches: set[str] = set()
        """After a restart of the API server, each watch comes back at a time of its own."""
        self.mended_watches = 0
        """How often they have all come back."""
        self.stale_runs: set[str] = set()
        """Runs whose tracked state is out of date."""
        self.budget_ends: dict[str, dict[str, tuple[float, float]]] = {}
        """By outermost run and by part, as far as they have been worked out since that run last changed."""
        self.deleted_waits: dict[str, tuple[float, float]] = {}
        """By TaskRun, from when to when its deleted pod had no node."""
        self.histories: Index[str, History] = Index()
        """By namespace and name."""
        self.expected: dict[str, Expected] = {}
        """By outermost run, for those that use sizes."""
        self.usage: dict[str, Usage] = {}
        """By the UID of a running task pod."""
        self.newest_stamp = 0.0
        """When the API server last made a pod, by its own clock."""
        self.nodes: dict[str, NodeState] = {}
        self.by_hostname: dict[str, str] = {}
        self.runs: dict[str, RunRecord] = {}
        self.parts: Index[str, RunRecord] = Index()
        """TaskRuns and child PipelineRuns by their parent's UID."""
        self.owned_pods: Index[str, Pod] = Index()
        """Task pods, ended ones too, and anchors by their owner's UID."""
        self.in_namespace: Index[str, Pod] = Index()
        """Live pods that are not Moorage's own."""
        self.scouts: Index[str, Pod] = Index()
        self.probes: dict[str, Pod] = {}
        self.assistants: dict[str, Pod] = {}
        self.assistants_of: Index[tuple[str, str], Pod] = Index()
        """By the namespace and name of their PipelineRun."""
        self.run_named: dict[tuple[str, str], str] = {}
        """The UID of each PipelineRun."""
        self.assistant_mode = Mode.DISABLED
        """Tekton's flag `coschedule`. It is only read under `--take-over`."""
        self.assistant_rules = UNCONSTRAINED
        """From `default-affinity-assistant-pod-template`, likewise."""
        self.policy = Policy()
        self.claim_users: Index[ClaimKey, Pod] = Index()
        self.claim_holders: Index[ClaimKey, Pod] = Index()
        """The users that have a node, or are on their way to one."""
        self.claims: dict[ClaimKey, VolumeClaim] = {}
        """With the access that their volumes really give."""
        self.volumes: dict[str, Volume] = {}
        self.free_volumes: Index[str, Volume] = Index()
        self.portable_volumes: Index[str, Volume] = Index()
        """By class, those that are not tied to one node."""
        self.promised_volumes: dict[ClaimKey, Volume] = {}
        self.capacities: Index[str, Capacity] = Index()
        self.places_for_volumes: dict[tuple[str, int, bool], Selector] = {}
        """By class, size and volume mode. It is emptied whenever a free volume or a capacity changes."""
        self.storage_classes: dict[str, StorageClass] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.quotas: Index[str, Quota] = Index()
        self.limit_ranges: Index[str, LimitRange] = Index()
        self.over_quota: Index[str, RunRecord] = Index()
        self.autoscalers: Counter[str] = Counter()
        self.booting: dict[str, float] = {}
        """When each node that is not ready was made."""
        self.growing = 0
        """How many of the autoscalers' objects say that a node is on its way."""
        self.devices: Counter[str] = Counter()
        """The extended resources that DeviceClasses back."""
        self._listed: dict[str, Node] = {}
        self.verdicts: Index[str, Verdict] = Index()
        self.refused_pods = 0
        self.pending: Index[Shape, Pod] = Index()
        """Pods that the scheduler has refused, and that would take any room they found."""
        self.priorities: Counter[int] = Counter()
        """How many tasks and other pods of each priority have a node."""
        self.priority_classes: dict[int, str] = {0: names.PRIORITY_CLASS}
        """A class for each priority that a pod has had."""
        self.may_start_pods: dict[Reach, bool] = {}
        """The API server's answers."""
        self.holds_work = True
        self.added_to_holds = NOTHING
        """What admission added to the last hold that was seen."""
        self.resizes = True
        """Whether the API server has `pods/resize`."""
        self.deletion_wakes = True
        """Whether deleting a hold makes the scheduler retry (kubernetes/kubernetes#129058)."""
        self._scout_groups: dict[str, str] = {}
        self._lost_starts: dict[str, float] = {}
        self._assumed: dict[str, tuple[str, Pod]] = {}
        self._claim_of_volume: dict[str, ClaimKey] = {}
        self._for_many: dict[ClaimKey, VolumeClaim] = {}
        """The claims that say ReadWriteMany or ReadOnlyMany, as they say it."""
        self._folders: Index[str, Volume] = Index()
        """hostPath volumes, by class."""

    def apply(self, old: Item | None, new: Item | None) -> None:
        """Takes the change of one object, with None where it was not or is no longer there."""
        if old == new:
            return
        if isinstance(old, Pod) and old.node and old.role is Role.TASK:
            self._keep_start(old, new)
        elif isinstance(old, RunRecord) and new is None:
            self.deleted_waits.pop(old.uid, None)
        elif old is None and isinstance(new, History):
            self._touch_runs_of(new)
        if isinstance(old, Pod) and old.node and old.live and not (isinstance(new, Pod) and new.live):
            self.node_state(old.node).last_to_leave = old.uid
        if old is not None:
            self._set(old, False)
        if new is not None:
            self._set(new, True)

    def _touch_runs_of(self, history: History) -> None:
        """Those in flight have had no sizes, and take the first that there are."""
        for run in filter(None, map(self.runs.get, self.expected)):
            if run.namespace == history.namespace and run.subject and run.subject.record_name == history.name:
                self.touch_run(run.uid)

    def _keep_start(self, old: Pod, new: Item | None) -> None:
        """The API server stamps a binding in the pod's conditions, which a kubelet is free to replace."""
        if new is None:
            if old.owner in self.runs:
                self.deleted_waits[old.owner] = (old.created, self.started(old))
            self._lost_starts.pop(old.uid, None)
        elif isinstance(new, Pod) and old.started and not new.started:
            self._lost_starts[old.uid] = old.started

    def started(self, pod: Pod) -> float:
        """When a task pod got its node."""
        return pod.started or self._lost_starts.get(pod.uid) or pod.created

    def note_watch(self, watch: str, broken: bool) -> None:
        if broken:
            self.broken_watches.add(watch)
        elif watch in self.broken_watches:
            self.broken_watches.remove(watch)
            self.mended_watches += not self.broken_watches

    def root_of(self, uid: str) -> str:
        """The outermost run that `uid` is a part of. That run may itself be unknown."""
        for _ in range(32):  # Tenants can write owner references, and so a cycle.
            record = self.runs.get(uid)
            if record is None or not record.parent:
                break
            uid = record.parent
        return uid

    def lineage(self, uid: str) -> Iterator[RunRecord]:
        """The run, and each run that it is a part of, as far as they are known."""
        for _ in range(32):
            if (record := self.runs.get(uid)) is None:
                return
            yield record
            uid = record.parent

    def task_pods(self, uid: str, depth: int = 0) -> Iterator[Pod]:
        """Those of a run and of all its parts, ended ones too."""
        yield from (pod for pod in self.owned_pods[uid] if pod.role is Role.TASK)
        for part in self.parts[uid] if depth < 32 else ():
            yield from self.task_pods(part.uid, depth + 1)

    def is_selected(self, settings: Settings, namespace: str) -> bool:
        known = self.namespaces.get(namespace)
        return settings.namespaces.matches(known.labels if known else {})

    def uses_sizes(self, pod: Pod) -> bool:
        return self.root_of(pod.owner) in self.expected

    def size_of(self, pod: Pod) -> Size:
        expected = self.expected.get(self.root_of(pod.owner))
        return expected.sizes.get(pod.owner, UNKNOWN) if expected else UNKNOWN

    def note_usage(self, pod: Pod, usage: Usage) -> None:
        self.usage[pod.uid] = usage
        self.changes.usage[pod.node] = None

    def forget_usage(self, uid: str) -> None:
        self.usage.pop(uid, None)

    def assistants_in(self, root: str) -> list[Pod]:
        """Those of a run and of its child pipelines."""
        if not self.assistants or root not in self.runs:
            return []
        runs = [self.runs[root], *(part for part in self.parts[root] if part.kind == PIPELINE_RUN)]
        return [pod for run in runs for pod in self.assistants_of[run.namespace, run.name]]

    def run_of_assistant(self, pod: Pod) -> str:
        """The UID of the outermost run. Empty where that has not been seen."""
        name = pod.serves or read_labels(pod.labels).get(names.PIPELINE_RUN, "")
        return self.root_of(self.run_named.get((pod.namespace, name), ""))

    def note_policy(self, assistant_mode: Mode, policy: Policy) -> None:
        if (assistant_mode, policy) != (self.assistant_mode, self.policy):
            self.assistant_mode, self.policy = assistant_mode, policy
            self.changes.namespaces.update(dict.fromkeys(self.namespaces))

    def touch_run(self, uid: str) -> str:
        """Returns the outermost run, whose state is to be worked out again."""
        root = self.root_of(uid)
        self.changes.runs[root] = None
        self.stale_runs.add(root)
        self.budget_ends.pop(root, None)
        return root

    def touch_everything(self) -> None:
        """For a planner that has seen none of the changes so far."""
        self.changes = Changes()
        self.changes.rooms = dict.fromkeys(self.nodes)
        self.changes.groups = dict.fromkeys(self.scouts)
        self.changes.probes = dict.fromkeys(self.probes)
        self.changes.assistants = dict.fromkeys(self.assistants)
        for uid in (*self.runs, *self.owned_pods):
            self.touch_run(uid)

    def is_folder(self, key: ClaimKey) -> bool:
        """Whether the claim is bound to a hostPath volume, whatever its access mode."""
        volume = self.volumes.get(self.claims[key].volume) if key in self.claims else None
        return volume is not None and volume.is_folder

    def node_state(self, name: str) -> NodeState:
        return self.nodes.get(name) or NodeState(name)

    def bound_for(self, pod: Pod) -> str:
        """The node that a live pod is on, or can be bound to at any moment because Moorage sent it there."""
        return pod.place or self.by_hostname.get(pod.pinned, "")

    def _set(self, item: Item, present: bool) -> None:
        match item:
            case Pod():
                self._set_pod(item, present)
            case RunRecord():
                self._set_run(item, present)
            case Node():
                self._set_node(item, present)
            case VolumeClaim():
                self._set_claim(item, present)
            case Volume():
                self._set_volume(item, present)
            case Capacity():
                self.capacities.set(item.storage_class, item.uid, item, present)
                self.places_for_volumes.clear()
            case StorageClass():
                _set_entry(self.storage_classes, item.name, item, present)
                self.changes.surroundings = True
                self._review_access(self._for_many)
            case Namespace():
                _set_entry(self.namespaces, item.name, item, present)
                self.changes.namespaces[item.name] = None
            case Quota():
                self.quotas.set(item.namespace, item.name, item, present)
                for task_run in self.over_quota[item.namespace]:
                    self.touch_run(task_run.uid)
            case LimitRange():
                self.limit_ranges.set(item.namespace, item.name, item, present)
            case History():
                if present or self.histories.ids(item.namespace).get(item.name) == item:
                    self.histories.set(item.namespace, item.name, item, present)
            case Autoscaler():
                self._set_autoscaler(item, present)
            case DeviceClass():
                self._set_device_class(item, present)
            case Verdict():
                self.verdicts.set(item.pod, f"{item.adds_node} {item.at}", item, present)
                if group := self._scout_groups.get(item.pod):
                    self.changes.groups[group] = None

    def _set_pod(self, pod: Pod, present: bool) -> None:
        role, self.newest_stamp = pod.role, max(self.newest_stamp, pod.created)
        if role is Role.PROBE:
            _set_entry(self.probes, pod.uid, pod, present)
            self.changes.probes[pod.uid] = None
            return
        if name := pod.held_node if role is Role.HOLD else pod.place:
            state = self._enter(name)
            state.add(pod) if present else state.remove(pod)
            self._leave(state)
            if role is Role.OTHER or role is Role.TASK:
                self._count_priority(pod, present)
                self.changes.occupants[pod.namespace] = None
        if role in (Role.OTHER, Role.TASK) and pod.claims:
            self._set_assumed(pod, present)
        if role is Role.HOLD and present:
            self.added_to_holds = pod.added
        if pod.live:
            if role is Role.OTHER or role is Role.TASK:
                self.in_namespace.set(pod.namespace, pod.uid, pod, present)
            if pod.refused and not pod.node:
                self.refused_pods += 1 if present else -1
                if not pod.pinned:
                    self._set_pending(pod, present)
            for claim in pod.claims:
                self.claim_users.set((pod.namespace, claim), pod.uid, pod, present)
                if pod.place or pod.pinned:
                    self.claim_holders.set((pod.namespace, claim), pod.uid, pod, present)
                if pod.place or not pod.gated or role is Role.ASSISTANT:
                    self.changes.claims[pod.namespace, claim] = None
        if role is Role.SCOUT:
            self.scouts.set(pod.group, pod.uid, pod, present)
            _set_entry(self._scout_groups, pod.uid, pod.group, present)
            self.changes.groups[pod.group] = None
        elif role is Role.ASSISTANT:
            _set_entry(self.assistants, pod.uid, pod, present)
            self.assistants_of.set((pod.namespace, pod.serves), pod.uid, pod, present)
            self.changes.assistants[pod.uid] = None
            if node := self.by_hostname.get(pod.pinned):
                self.changes.rooms[node] = None
            if pod.group and (run := self.run_of_assistant(pod)):
                self.touch_run(run)
        elif role is Role.TASK or role is Role.ANCHOR:
            self.owned_pods.set(pod.owner, pod.uid, pod, present)
            self.touch_run(pod.owner)

    def _set_assumed(self, pod: Pod, present: bool) -> None:
        """The scheduler counts a pod on the node that it has chosen, but binds it only once its volume is made."""
        before = self._assumed.pop(pod.uid, None)
        if before:
            self._count_assumed(*before, present=False)
        if present and (node := self._assumed_on(pod, before[0] if before else "")):
            self._assumed[pod.uid] = (node, pod)
            self._count_assumed(node, pod, present=True)

    def _assumed_on(self, pod: Pod, so_far: str) -> str:
        if not pod.live or pod.place or pod.gated or pod.other_gates or pod.pinned or self._is_still_refused(pod):
            return ""
        claims = (self.claims.get((pod.namespace, name)) for name in pod.claims)
        if unmade := [claim for claim in claims if claim and not claim.volume]:
            return next((claim.selected_node for claim in unmade if claim.selected_node), "")
        # The scheduler looks for the new volume only once a second.
        return "" if pod.refused else so_far

    def _is_still_refused(self, pod: Pod) -> bool:
        """An old refusal stays on a pod until it is bound. So it is believed only where the volume is likely to be for
        another pod: a task's for its assistant, or anyone's for a pod that was not refused."""
        users = (other for name in pod.claims for other in self.claim_users[pod.namespace, name])
        taken = (other for other in users if not (other.node or other.refused or other.gated or other.other_gates))
        return bool(pod.refused) and (pod.role is Role.TASK or any(taken))

    def _count_assumed(self, node: str, pod: Pod, present: bool) -> None:
        state, as_if_bound = self._enter(node), replace(pod, node=node)
        # A task with no node would pass for a nominated one. An assistant with one would draw its tasks too early.
        counted = as_if_bound if pod.role is Role.TASK else pod
        state.add(counted) if present else state.remove(counted)
        self._leave(state)
        for claim in pod.claims if pod.role is Role.OTHER else ():
            self.claim_holders.set((pod.namespace, claim), pod.uid, as_if_bound, present)

    def _count_priority(self, pod: Pod, present: bool) -> None:
        self.priorities[pod.priority] += 1 if present else -1
        if not self.priorities[pod.priority]:
            del self.priorities[pod.priority]
        if present and pod.priority:
            self.priority_classes[pod.priority] = pod.constraints.priority_class

    def _set_pending(self, pod: Pod, present: bool) -> None:
        shape = (pod.demand, pod.constraints, pod.priority, pod.role)
        before = shape in self.pending
        self.pending.set(shape, pod.uid, pod, present)
        if before != (shape in self.pending):
            self.changes.pending[shape] = None
        elif present:
            self.changes.more_pending[shape] = None

    def _set_run(self, run: RunRecord, present: bool) -> None:
        # Before and after, since the record itself decides which run its pods belong to.
        self.touch_run(run.uid)
        _set_entry(self.runs, run.uid, run, present)
        if run.kind == PIPELINE_RUN:
            _set_entry(self.run_named, (run.namespace, run.name), run.uid, present)
        if run.parent:
            self.parts.set(run.parent, run.uid, run, present)
        self.over_quota.set(run.namespace, run.uid, run, present and run.over_quota)
        self.touch_run(run.uid)

    def _set_node(self, node: Node, present: bool) -> None:
        state = self._enter(node.name)
        # After a gap in the watch, a new object can be reported before the old one of its name is reported gone.
        if present or self._listed.get(node.name) == node:
            _set_entry(self._listed, node.name, node, present)
            _set_entry(self.booting, node.name, node.created, present and node.is_booting)
            state.set_node(self._with_devices(node) if present else None)
            if node.hostname:
                _set_entry(self.by_hostname, node.hostname, node.name, present)
        self.changes.nodes[node.name] = None
        self._leave(state)

    def _with_devices(self, node: Node) -> Node:
        """No node lists what a DeviceClass backs, so any may have plenty, and a scout finds out."""
        unlisted = {name: PLENTY for name in self.devices if not node.allocatable[name]}
        return replace(node, allocatable=node.allocatable + Resources(unlisted)) if unlisted else node

    def _set_device_class(self, kind: DeviceClass, present: bool) -> None:
        self.devices += Counter(dict.fromkeys(kind.resources, 1 if present else -1))
        for node in list(self._listed.values()):
            self._set_node(node, True)

    def _set_autoscaler(self, autoscaler: Autoscaler, present: bool) -> None:
        step, before = 1 if present else -1, set(self.autoscalers)
        self.growing += step * autoscaler.growing
        self.autoscalers += Counter({autoscaler.name: step})
        self.changes.surroundings |= set(self.autoscalers) != before

    def _set_volume(self, volume: Volume, present: bool) -> None:
        kind, had_folders = volume.storage_class, volume.storage_class in self._folders
        _set_entry(self.volumes, volume.name, volume, present)
        self.free_volumes.set(kind, volume.name, volume, present and volume.available)
        self.portable_volumes.set(kind, volume.name, volume, present and volume.is_portable)
        self._folders.set(kind, volume.name, volume, present and volume.is_folder)
        if volume.available:
            self.places_for_volumes.clear()
        if volume.claim:
            _set_entry(self.promised_volumes, volume.claim, volume, present)
        if key := self._claim_of_volume.get(volume.name):
            self.changes.claims[key] = None
            self._review_access([key])
        if had_folders != (kind in self._folders):
            self._review_access(self._for_many)

    def _review_access(self, keys: Iterable[ClaimKey]) -> None:
        for key in [key for key in keys if key in self._for_many]:
            if self._as_it_is(self._for_many[key]) != self.claims.get(key):
                self._set_claim(self._for_many[key], True)

    def _as_it_is(self, claim: VolumeClaim) -> VolumeClaim:
        """A claim for many nodes counts as a folder until its volume is known to be something else.

        That costs nothing, since no pod could use it yet. One that waits for a pod is judged by its class's volumes.
        """
        if claim.access is not Access.MANY:
            return claim
        volume, kind = self.volumes.get(claim.volume), self.storage_classes.get(claim.storage_class)
        is_folder = volume.is_folder if volume else not (kind and kind.waits_for_pod) or kind.name in self._folders
        return replace(claim, access=Access.ONE_FOLDER) if is_folder else claim

    def _set_claim(self, claim: VolumeClaim, present: bool) -> None:
        key = (claim.namespace, claim.name)
        if present:
            self.claims[key] = self._as_it_is(claim)
            self._for_many.pop(key, None)
        elif self._for_many.get(key, self.claims.get(key)) == claim:
            del self.claims[key]
        if claim.access is Access.MANY:
            _set_entry(self._for_many, key, claim, present)
        if claim.volume:
            _set_entry(self._claim_of_volume, claim.volume, key, present)
        self.changes.claims[key] = None
        if claim.owner in self.runs:
            self.touch_run(claim.owner)
        for pod in self.claim_users[key]:
            if pod.role is Role.TASK:
                self.touch_run(pod.owner)
            if pod.role in (Role.OTHER, Role.TASK):
                self._set_assumed(pod, True)

    def _enter(self, name: str) -> NodeState:
        self.changes.rooms[name] = None
        state = self.nodes.get(name)
        if state is None:
            state = self.nodes[name] = NodeState(name)
        return state

    def _leave(self, state: NodeState) -> None:
        if state.unused:
            del self.nodes[state.name]


def _set_entry(entries: dict[K, V], key: K, value: V, present: bool) -> None:
    if present:
        entries[key] = value
    elif entries.get(key) == value:
        del entries[key]
