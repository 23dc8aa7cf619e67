"""Prometheus metrics. Their names and labels are part of the interface."""

import platform
import time
from collections import Counter as Tally
from collections.abc import Iterator
from importlib.metadata import version

from prometheus_client import CollectorRegistry, Counter, Histogram, Info, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from moorage.controller.mirror import Mirror
from moorage.controller.missed import slipped_past
from moorage.model.pods import Pod, Role
from moorage.model.resources import NOTHING, Resources
from moorage.model.samples import Sample
from moorage.model.sizes import Size
from moorage.placement.planner import Planner
from moorage.placement.state.queue import WaitingGroup

_FAST = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1)
_SLOW = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300, 900, 3600)
_WAITS = (0.1, 1, 5, 15, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 14400)
_NAMESPACE = "run_namespace"
"""Prometheus sets the label `namespace` to that of the pod that it scrapes."""


class Metrics:
    def __init__(self, mirror: Mirror) -> None:
        self.registry = registry = CollectorRegistry()
        self.planner: Planner | None = None
        """Set while this replica leads."""
        self._mirror = mirror

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"moorage_{name}", help, labels, registry=registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"moorage_{name}", help, labels, registry=registry, buckets=buckets)

        self.waits = counter("waits", "Waits that a run was told of.", "reason")
        self.placements = counter("placements", "Groups that were given a node.")
        self.moves = counter("moves", "Groups that went on to another node.")
        self.writes = counter("api_writes", "Writes to the API server, apart from the Lease.", "method")
        self.failed_writes = counter("api_write_failures", "Writes that were stale, denied or unsure.", "outcome")
        self.handover_seconds = histogram("handover_seconds", "From seeing a gated pod to lifting its gate.", _SLOW)
        self.webhook_seconds = histogram("webhook_seconds", "Time to answer an admission request.", _FAST, "webhook")
        self.decision_seconds = histogram("decision_seconds", "Time to decide on one group or node.", _FAST, "kind")
        self.usage_requests = counter("usage_requests", "Requests to the metrics API: answered or failed.", "outcome")
        self._task_sizes = counter("task_sizes", "Ended task pods: within, exceeded, unsized or unseen.", "outcome")
        # A series that first appears with its first count would show no increase.
        for outcome in ("within", "exceeded"):
            self._task_sizes.labels(outcome)
        self._missed_pods = counter("missed_pods", "Task pods that the webhook should have gated, and did not.")
        mirror.on_new_pod = self._count_missed
        self._wait_seconds = histogram("wait_seconds", "A group's whole wait for a node, for any reasons.", _WAITS)
        build = Info("moorage_build", "The versions that this replica runs.", registry=registry)
        build.info({"version": version("moorage"), "python_version": platform.python_version()})
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_wait(self, queued: WaitingGroup) -> None:
        """The pods' stamps cover a wait that began under another leader. They are rounded down to a second."""
        by_stamps = max((time.time() - pod.created - 1 for pod in queued.group.waiting), default=0)
        self._wait_seconds.observe(max(time.monotonic() - queued.since, by_stamps))

    def count_sample(self, sample: Sample, size: Size) -> None:
        if not size.memory:
            outcome = "unsized"
        elif sample.memory is None:
            outcome = "unseen"
        else:
            outcome = "exceeded" if sample.memory > size.memory else "within"
        self._task_sizes.labels(outcome).inc()

    def _count_missed(self, pod: Pod) -> None:
        if self.planner and slipped_past(self._mirror, pod, self.planner.view.settings.take_over):
            self._missed_pods.inc()

    def collect(self) -> Iterator[Metric]:
        mirror, planner = self._mirror, self.planner
        yield GaugeMetricFamily("moorage_leader", "1 on the replica that decides.", planner is not None)
        broken = sum(not watch.connected and bool(watch.version) for watch in mirror.watches)
        yield GaugeMetricFamily("moorage_watches_down", "Watches that have lost their connection.", broken)
        events = sum(watch.events for watch in mirror.watches)
        yield CounterMetricFamily("moorage_watch_events", "Events that the watches have handled.", events)
        yield GaugeMetricFamily(
            "moorage_unexplained_wait_seconds",
            "The longest that a pod has been gated whose run gives no reason.",
            _unexplained_wait(mirror),
        )
        if planner is None:
            return
        yield GaugeMetricFamily(
            "moorage_holds_honoured", "0 if the scheduler ignores holds.", mirror.cluster.holds_work
        )
        yield CounterMetricFamily("moorage_mispredictions", "Pods unlike their prediction.", mirror.runs.mispredictions)
        yield CounterMetricFamily("moorage_costly_runs", "Runs too costly to predict.", mirror.predictions.refusals)
        yield CounterMetricFamily("moorage_planner_errors", "Decisions that failed on a bug.", planner.work.faults)
        yield GaugeMetricFamily("moorage_berths", "Groups that have a node.", len(planner.view.ledger.placements))
        histories = [each for name in mirror.cluster.histories for each in mirror.cluster.histories[name]]
        yield GaugeMetricFamily("moorage_learned_pipelines", "Pipelines that have a history.", len(histories))
        sized = sum(history.sized for history in histories)
        yield GaugeMetricFamily("moorage_sized_tasks", "Tasks that have a size in memory.", sized)
        waiting = GaugeMetricFamily("moorage_waiting_groups", "Groups that wait now.", labels=["reason"])
        for reason, count in Tally(wait.reason for wait in planner.waits.values()).items():
            waiting.add_metric([reason], count)
        yield waiting
        yield from _waits_by_namespace(planner)
        yield from _room(planner)
        yield from _room_by_namespace(planner)


def _unexplained_wait(mirror: Mirror) -> float:
    """A leader that works lifts a gate or says why not. A replica that stands by can see when it does neither."""
    cluster, now = mirror.cluster, time.monotonic()
    for uid, since in mirror.gated_since.items():
        pod = mirror.pods.items[uid]
        run = cluster.runs.get(cluster.root_of(pod.owner))
        if pod.role is Role.TASK and pod.live and not (pod.deleting or pod.other_gates or (run and run.waiting)):
            return now - since  # They are in the order in which they were first seen.
    return 0


def _waits_by_namespace(planner: Planner) -> Iterator[Metric]:
    view, now = planner.view, time.time()
    ages: dict[tuple[str, str], list[float]] = {}
    for id, wait in planner.waits.items():
        group = (view.ledger.placements.get(id) or view.queue.waiting[id]).group
        age = max((now - pod.created for pod in group.waiting), default=0)
        ages.setdefault((group.run.namespace, wait.reason), []).append(max(age, 0))
    labels = [_NAMESPACE, "reason"]
    count = GaugeMetricFamily("moorage_namespace_waiting_groups", "Groups that wait now.", labels=labels)
    longest = GaugeMetricFamily("moorage_longest_wait_seconds", "The age of the oldest waiting pod.", labels=labels)
    for key, found in ages.items():
        count.add_metric(key, len(found))
        longest.add_metric(key, max(found))
    yield from (count, longest)


def _room_by_namespace(planner: Planner) -> Iterator[Metric]:
    """A node's holds serve all its groups. Each group is counted with what it lacks, the oldest first."""
    ledger = planner.view.ledger
    held: dict[str, Resources] = {}
    idle: dict[str, Resources] = {}
    for name in ledger.on_node:
        node = planner.view.cluster.node_state(name)
        left = node.held
        for placement in sorted(ledger.on_node[name], key=lambda placement: placement.group.order):
            share = left & (placement.held - (placement.need - placement.unused(node)))
            left -= share
            held[placement.namespace] = held.get(placement.namespace, NOTHING) + share
            idle[placement.namespace] = idle.get(placement.namespace, NOTHING) + (
                NOTHING if placement.group.pods else share
            )
    for state, rooms, whom in (("held", held, "later tasks"), ("idle", idle, "groups with no pod")):
        for resource, unit in (("cpu", "cores"), ("memory", "bytes")):
            help = f"The {resource} that is held for {whom}."
            gauge = GaugeMetricFamily(f"moorage_{state}_{resource}_{unit}", help, labels=[_NAMESPACE])
            for namespace, room in rooms.items():
                gauge.add_metric([namespace], room[resource] / 1000)
            yield gauge
    devices = GaugeMetricFamily("moorage_held_devices", "Extended resources held.", labels=[_NAMESPACE, "resource"])
    for namespace, room in held.items():
        for resource in (resource for resource in room if "/" in resource):
            devices.add_metric([namespace, resource], room[resource] / 1000)
    yield devices


def _room(planner: Planner) -> Iterator[Metric]:
    ledger, held, idle = planner.view.ledger, NOTHING, NOTHING
    for node in ledger.on_node:
        here = planner.view.cluster.node_state(node).held
        held += here
        idle += here & Resources.total(placement.room for placement in ledger.on_node[node] if not placement.group.pods)
    for name, help, room in (
        ("moorage_held_room", "Room that holds keep, in cores, bytes or devices.", held),
        ("moorage_idle_room", "Room that holds keep for groups with no pod.", idle),
    ):
        gauge = GaugeMetricFamily(name, help, labels=["resource"])
        for resource in sorted({"cpu", "memory", *held}):
            gauge.add_metric([resource], room[resource] / 1000)
        yield gauge
