"""How a controller is set up."""

from enum import StrEnum

from msgspec import Struct, field

from moorage.model import names
from moorage.placement.settings import Settings

PAUSE_IMAGE = "registry.k8s.io/pause:3.10"
DEPLOYMENT = "moorage"
SERVICE = "moorage-webhook"
Address = tuple[str, int]


class Autoscaling(StrEnum):
    DETECT = "detect"
    PRESENT = "present"
    ABSENT = "absent"


class Options(Struct, frozen=True):
    settings: Settings = field(default_factory=Settings)
    namespace: str = names.NAMESPACE
    tekton_namespace: str = "tekton-pipelines"
    listen: Address = ("", 9443)
    webhook_url: str = ""
    """Where the API server reaches this process. Empty in a cluster, where a Service does."""
    metrics_listen: Address | None = None
    pause_image: str = PAUSE_IMAGE
    lease_duration: float = 15
    autoscaler: Autoscaling = Autoscaling.DETECT
