"""What a namespace allows."""

from msgspec import Struct

from moorage.model.resources import NOTHING, Resources
from moorage.model.selectors import Requirement


class Namespace(Struct, frozen=True):
    name: str
    labels: dict[str, str] = {}


class Quota(Struct, frozen=True):
    """Amounts are keyed as a pod's demand is (`cpu`, `pods`, `nvidia.com/gpu`), and limits as `limits.cpu`."""

    namespace: str
    name: str
    hard: dict[str, int]
    used: Resources = NOTHING
    scopes: tuple[Requirement, ...] = ()
    spelling: dict[str, str] = {}
    """For each key of `hard`, the quota's own, such as `requests.cpu`."""

    @property
    def scoped(self) -> bool:
        """Whether it may not apply to a given pod."""
        return bool(self.scopes)


class PodLimits(Struct, frozen=True):
    """What a quota looks at in a pod, beside its requests."""

    total: Resources = NOTHING
    unstated: frozenset[str] = frozenset()
    """Those of `MUST_BE_STATED` that some container lacks."""


NO_LIMITS = PodLimits()
MUST_BE_STATED = ("cpu", "memory", "limits.cpu", "limits.memory")
"""A quota on one of these refuses a pod unless each container states it, init containers included."""


def with_overhead(limits: Resources, overhead: Resources) -> Resources:
    """A RuntimeClass's overhead is added only to what has a limit."""
    return limits + Resources({name: overhead[name] for name in limits}) if overhead else limits


class LimitRange(Struct, frozen=True):
    """Bounds on a pod of one container."""

    namespace: str
    name: str
    least: Resources = NOTHING
    most: dict[str, int] = {}
    ratio: dict[str, int] = {}
    """The largest limit per unit of request, in thousandths."""
    defaulted: frozenset[str] = frozenset()
    """Resources that a container is given if it does not name them."""


class Reach(Struct, frozen=True):
    """A service account, and a namespace in which it might start pods."""

    home: str
    account: str
    namespace: str
