"""The sandbox's own kinds, annotations and labels."""

API_VERSION = "sandbox.moorage.dev/v1"
PREFIX = "sandbox.moorage.dev/"

# Annotations of a task, which Tekton copies to its pod, or of any other pod.
SECONDS = PREFIX + "seconds"
SIDECAR_SECONDS = PREFIX + "sidecar-seconds"
FAIL_ATTEMPTS = PREFIX + "fail-attempts"
RESULTS = PREFIX + "results"
MEMORY = PREFIX + "memory"

AFTER_TASK = PREFIX + "after-task"
"""On any object in the files: it is created when the task `TASK` or `RUN/TASK` starts."""
AFTER_RUN = PREFIX + "after-run"
"""The same, when that run has succeeded."""
POOL = PREFIX + "pool"
"""The label of the nodes that belong to an autoscaler's pool."""

ANYWHERE, ZONAL, LOCAL = (PREFIX + reach for reach in ("anywhere", "zonal", "local"))
DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"

IMAGE = PREFIX + "tekton"
"""Of the containers that Tekton itself adds."""
COMPONENT, ASSISTANT = "app.kubernetes.io/component", "affinity-assistant"
"""The label of the pods of Tekton's Affinity Assistant, and its value."""
