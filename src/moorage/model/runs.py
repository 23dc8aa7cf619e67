"""How far Tekton has got with a run."""

from msgspec import Struct

from moorage.model.sizes import Sizing, Subject


class RunRecord(Struct, frozen=True, gc=False):
    """A PipelineRun or a TaskRun."""

    uid: str
    kind: str
    namespace: str
    name: str
    created: float = 0
    parent: str = ""
    """The UID of the PipelineRun that it is a part of."""
    pipeline_task: str = ""
    """Which of the parent's tasks it is."""
    mode: str = ""
    """The annotation as the user wrote it."""
    done: bool = False
    ended: float = 0
    deleting: bool = False
    assistant: str = ""
    """The name of the Affinity Assistant that Tekton has given this TaskRun."""
    over_quota: bool = False
    """Whether a quota refused this TaskRun's pod."""
    skipped: frozenset[str] = frozenset()
    auto_cleanup: bool = False
    template_claims: tuple[str, ...] = ()
    waiting: str = ""
    """Moorage's own annotation. It is compared to spare a write, and decides nothing."""
    stopping: bool = False
    """Whether it was told to start only its `finally` tasks. Tekton may list the others as skipped much later."""
    started: float = 0
    timeout: float = 0
    """Seconds from its start until Tekton stops what is running now. 0 stands for never."""
    holds: bool = True
    """False where the user has asked that no room be held for it."""
    selects_nodes: bool = False
    """Whether its pod template has a node selector, which its assistant then takes in place of the cluster's."""
    subject: Subject | None = None
    """Only an outermost run has one."""
    sizing: Sizing = Sizing.USE
    """The most that the user allows."""
    waits: str = ""
    """Moorage's own annotation, which is read only to add to it."""

    @property
    def steered(self) -> bool:
        return bool(self.assistant)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


PIPELINE_RUN = "PipelineRun"
TASK_RUN = "TaskRun"
