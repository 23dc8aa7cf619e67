"""A run as Moorage predicts it: tasks, their pods and their claims."""

from collections.abc import Iterable
from enum import Enum, StrEnum

from msgspec import Struct

from moorage.model.constraints import UNCONSTRAINED, Constraints
from moorage.model.resources import NOTHING, Resources
from moorage.model.sizes import UNKNOWN, Size
from moorage.model.tenants import NO_LIMITS, PodLimits


class Mode(StrEnum):
    """The values of Tekton's `coschedule` flag."""

    WORKSPACES = "workspaces"
    PIPELINERUNS = "pipelineruns"
    ISOLATE = "isolate-pipelinerun"
    DISABLED = "disabled"

    @property
    def whole_run(self) -> bool:
        """Whether all of a run's tasks are one group, claims or none."""
        return self in (Mode.PIPELINERUNS, Mode.ISOLATE)


class Access(Enum):
    """How many may use a claim at once."""

    ONE_NODE = "ReadWriteOnce"
    ONE_POD = "ReadWriteOncePod"
    MANY = "ReadWriteMany"
    ONE_FOLDER = "hostPath"
    """It says ReadWriteMany, but each node has a folder of its own. So many runs may use it, each on one node."""

    @property
    def attaches(self) -> bool:
        """Whether the volume is on one node at a time, whichever runs use it."""
        return self in (Access.ONE_NODE, Access.ONE_POD)

    @classmethod
    def of(cls, access_modes: Iterable[str]) -> "Access":
        modes = set(access_modes)
        if "ReadWriteOncePod" in modes:
            return cls.ONE_POD
        return cls.MANY if modes & {"ReadWriteMany", "ReadOnlyMany"} else cls.ONE_NODE


class Claim(Struct, frozen=True, cache_hash=True):
    """A claim that a task mounts. Generic ephemeral volumes belong to one pod, and are not listed."""

    name: str
    """The PersistentVolumeClaim's name in the run's namespace."""
    access: Access = Access.ONE_NODE
    """A claim that cannot be looked up is taken to be ReadWriteOnce, which is the safe guess."""
    workspace: str = ""
    """The run's workspace, where Tekton makes this claim from its `volumeClaimTemplate`."""

    @property
    def ties(self) -> bool:
        """Whether a run's tasks that mount it must share a node."""
        return self.access is not Access.MANY

    def __str__(self) -> str:
        return f"template:{self.workspace}" if self.workspace else self.name


class Scratch(Struct, frozen=True):
    """A generic ephemeral volume, which is made anew for each pod."""

    storage_class: str | None
    """None stands for the cluster's default."""
    size: int
    block: bool = False
    source: str = ""
    """The claim that it is a clone of."""


class Task(Struct, frozen=True, cache_hash=True):
    """A pipeline task, or those pods of a matrix that are alike."""

    name: str
    """Unique in its run: `build`, `child/build` in a child pipeline, `build[2]` where a matrix's pods differ."""
    after: tuple[str, ...] = ()
    """Names of the tasks that end before this one starts, for any reason, `finally` included."""
    pods: int = 1
    """How many pods run side by side. None for a skipped or custom task, which still orders its neighbours."""
    requests: Resources = NOTHING
    """Of each pod, as the scheduler counts them, without the pod slot."""
    claims: tuple[Claim, ...] = ()
    constraints: Constraints = UNCONSTRAINED
    combinations: tuple[int, ...] = ()
    """Where a matrix's pods differ: the indexes that end the names of this part's TaskRuns."""
    final: bool = False
    custom: bool = False
    skipped: str = ""
    """Why Tekton is sure to skip it."""
    conditional: bool = False
    """Whether it may yet be skipped, by a `when` that cannot be decided before the run."""
    retries: int = 0
    unknown: tuple[str, ...] = ()
    """What could not be predicted, a sentence each."""
    scratch: tuple[Scratch, ...] = ()
    labels: tuple[tuple[str, str], ...] = ()
    """Those that its pods have beside the run's."""
    as_written: "Task | None" = None
    """Where it includes what admission has added to the run's other pods: the task without that guess."""
    limits: PodLimits = NO_LIMITS
    optional: bool = False
    """Whether the run goes on if it fails or times out, by `onError: continue`."""
    size: Size = UNKNOWN
    """What its pods are expected to use, whatever they request."""
    lone: bool = False
    """Whether it is one pod that is placed only for its size."""

    @property
    def is_essential(self) -> bool:
        """Whether the run is sure to fail without it."""
        return not (self.conditional or self.optional)

    @property
    def title(self) -> str:
        """For people. A lone task's name has a UID in it."""
        return self.pipeline_task if self.lone else self.name

    @property
    def pipeline_task(self) -> str:
        return self.name.partition("[")[0]


class Run(Struct, frozen=True):
    """A PipelineRun with the tasks of its child pipelines."""

    name: str
    namespace: str
    tasks: tuple[Task, ...]
    """In the order of the pipeline, which need not be the order of the graph."""
    unknown: tuple[str, ...] = ()
    """What could not be predicted about the run as a whole."""
