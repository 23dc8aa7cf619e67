"""Labels, annotations and names that Moorage keeps in a cluster or reads from Tekton. They are a stored format."""

NAMESPACE = "moorage-system"
LEASE = "moorage"
ASSISTANTS_HOOK = "assistants.moorage.dev"
WEBHOOKS = "moorage"
CERTIFICATE_SECRET = "moorage-webhook"
PRIORITY_CLASS = "moorage-placeholder"
"""Of every pod of Moorage's that the scheduler places. It never preempts."""
COMPONENT = "moorage"
"""The source of Moorage's Events."""

PREFIX = "moorage.dev/"
GATE = "moorage.dev/berth"

# Set by users on a PipelineRun.
MODE = "moorage.dev/coschedule"
HOLD = "moorage.dev/hold"
SIZES = "moorage.dev/sizes"
SIZES_KEY = "moorage.dev/sizes-key"
AUTO_CLEANUP = "tekton.dev/auto-cleanup-pvc"

# Labels of Moorage's own pods.
ROLE = "moorage.dev/role"
"""`scout`, `anchor`, `hold` or `probe`. Also `assistant`, on a pod of Tekton's that the webhook has gated."""
GROUP = "moorage.dev/group"
ISOLATED = "moorage.dev/isolated"
"""On the scouts and anchors of an isolated run: that run's UID."""

# Annotations of Moorage's own pods.
SERVES = "moorage.dev/serves"
"""For people: the `namespace/name` of the runs that the pod was made for, separated by commas."""
NODE = "moorage.dev/node"
"""The node of a hold or an anchor. Also on a task pod, to say that its hostname selector is Moorage's."""
LIMIT = "moorage.dev/limit"
"""On the anchor and task pods of a group that was given less than its peak: those quantities, as a JSON object."""
LONE = "moorage.dev/gated-for-size"
"""On a task pod that no claim ties to others, and that was gated only because of its learned size."""
SHAPE = "moorage.dev/shape"
"""On a scout: a digest of what it asks for."""
TOUCHED = "moorage.dev/touched"

GOES_WITH = "moorage.dev/delete-with-run"
"""On a template's claim that is to be deleted when its run ends: that run's UID."""

# Annotations of the Lease: the settings that decide a run's mode, and since when they have been in force.
POLICY = "moorage.dev/policy"
POLICY_SINCE = "moorage.dev/policy-since"
FOLLOWED_MODE = "moorage.dev/followed-mode"
"""The mode that was taken from Tekton's flag. It stays in force once the assistant is turned off."""

# Written on runs for people and tools, and never read back for a decision.
WAITING = "moorage.dev/waiting"
"""`Reason: cause and remedy`, while the run waits."""
LAST_WAIT = "moorage.dev/last-wait"
"""When the run's last wait ended, a space, and what it had been told."""
WAITS = "moorage.dev/waits"
"""When its reason for waiting changed, and to what. See `model.waits`."""
WOKEN = "moorage.dev/woken"

DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"

# Tekton's.
TASK_RUN = "tekton.dev/taskRun"
PIPELINE_RUN = "tekton.dev/pipelineRun"
PIPELINE_TASK = "tekton.dev/pipelineTask"
TASK = "tekton.dev/task"
ASSISTANT = "pipeline.tekton.dev/affinity-assistant"
"""The annotation of a pod that Tekton's Affinity Assistant steers."""


def anchor_name(group: str) -> str:
    """Tekton's pod names end in `-pod` or `-pod-retryN`, so no task pod can have it."""
    return f"moorage-anchor-{group}"
