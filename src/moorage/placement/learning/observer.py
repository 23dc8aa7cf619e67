"""Follows the task pods of Moorage's runs, and makes a lesson of each run that ends."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from moorage.model.pods import Phase, Pod, Role
from moorage.model.runs import RunRecord
from moorage.model.samples import Lesson, Sample, Seen, TaskHistory, short_id
from moorage.model.sizes import MI, UNKNOWN, Reading, Size, Sizing
from moorage.placement.learning.track import Track
from moorage.placement.settings import Settings
from moorage.placement.state.cluster import Cluster
from moorage.placement.state.index import Index
from moorage.placement.state.learned import learned_for, task_name
from moorage.placement.state.runs import sizing_of


class Observer:
    def __init__(
        self, cluster: Cluster, settings: Settings, wall_clock: Callable[[], float], on_lesson: Callable[[Lesson], None]
    ) -> None:
        self.on_sample: Callable[[Sample, Size], None] = lambda sample, size: None
        """Gets each pod's sample, with the size that its task had until then."""
        self._cluster, self._settings, self._wall_clock, self._on_lesson = cluster, settings, wall_clock, on_lesson
        self._running: Index[str, Pod] = Index()
        """By namespace and name."""
        self._tracks: dict[str, Track] = {}
        self._seen: dict[str, dict[str, TaskHistory]] = {}
        """By outermost run and by task."""

    def begin(self) -> None:
        """Takes up the runs in flight. Their pods that have ended still say how long they took, and how they failed."""
        cluster = self._cluster
        for run in [run for run in cluster.runs.values() if not (run.parent or run.done)]:
            for pod in cluster.task_pods(run.uid):
                self.see(None, pod)

    def end(self) -> None:
        for uid in list(self._cluster.usage):
            self._cluster.forget_usage(uid)

    @property
    def namespaces(self) -> list[str]:
        """Those in which a task runs that is worth asking about."""
        return [name for name in self._running if any(map(self._run_of, self._running[name]))]

    def see(self, old: object, new: object) -> None:
        """Takes a change that the cluster's view already has."""
        if isinstance(pod := new or old, Pod) and pod.role is Role.TASK:
            if pod.node:
                self._see_pod(pod, is_new=not (isinstance(old, Pod) and old.node), is_gone=new is None)
            if (root := self._run_of(pod)) and root.uid in self._seen:
                self._conclude(root, is_gone=False)
        elif isinstance(run := new or old, RunRecord) and run.uid in self._seen:
            self._conclude(run, is_gone=new is None)

    def read(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            pod = self._running.ids(reading.namespace).get(reading.name)
            usage = pod and self._tracks[pod.uid].add(reading)
            if pod and usage and (run := self._run_of(pod)) and self._sizing(run) is Sizing.USE:
                self._cluster.note_usage(pod, usage)

    def _see_pod(self, pod: Pod, is_new: bool, is_gone: bool) -> None:
        if is_new and not is_gone and self._cluster.is_selected(self._settings, pod.namespace):
            self._tracks[pod.uid] = Track(self._cluster.started(pod))
            self._running.put(pod.namespace, pod.name, pod)
        # The steps of an evicted pod can be seen to fail before the pod says why.
        if pod.uid in self._tracks and (is_gone or not pod.live or pod.steps is Phase.SUCCEEDED):
            self._close(pod, self._tracks.pop(pod.uid))

    def _close(self, pod: Pod, track: Track) -> None:
        cluster = self._cluster
        if (running := self._running.ids(pod.namespace).get(pod.name)) and running.uid == pod.uid:
            self._running.drop(pod.namespace, pod.name)
        cluster.forget_usage(pod.uid)
        if (run := self._run_of(pod)) is None:
            return
        name, sample = task_name(cluster, pod.owner), track.sample(short_id(run.uid), pod, self._wall_clock())
        self.on_sample(sample, learned_for(cluster, run).get(name, UNKNOWN))
        tasks = self._seen.setdefault(run.uid, {})
        sample = _combined(tasks[name].samples[0], sample) if name in tasks else sample
        asked = pod.demand["cpu"], pod.demand["memory"] // MI, pod.memory_limit, pod.step_resources
        tasks[name] = TaskHistory((sample,), *asked)

    def _conclude(self, run: RunRecord, is_gone: bool) -> None:
        """The watch of pods can lag behind that of runs, so a run's end waits for those of its pods."""
        is_over = run.done and not any(map(self._may_yet_teach, self._cluster.task_pods(run.uid)))
        if is_gone or is_over:
            tasks = self._seen.pop(run.uid)
            if run.subject:
                self._on_lesson(Lesson(run.namespace, run.subject, tasks))

    def _may_yet_teach(self, pod: Pod) -> bool:
        """One that the scheduler was about to try may have run by now."""
        return pod.uid in self._tracks or (pod.live and not (pod.node or pod.gated or pod.refused or pod.deleting))

    def _run_of(self, pod: Pod) -> RunRecord | None:
        """Its outermost run, if that is learned from."""
        run = self._cluster.runs.get(self._cluster.root_of(pod.owner))
        return run if run and run.subject and self._sizing(run) is not Sizing.OFF else None

    def _sizing(self, run: RunRecord) -> Sizing:
        return sizing_of(self._cluster, self._settings, run)


def _combined(one: Sample, other: Sample) -> Sample:
    """A task's retries and the pods of its matrix make one sample, with the most memory and the longest time."""
    larger = max(one, other, key=lambda sample: (sample.memory or 0, sample.seen is Seen.PEAK))
    times = [sample.seconds for sample in (one, other) if sample.seconds is not None]
    return replace(larger, ended=max(one.ended, other.ended), seconds=max(times, default=None))
