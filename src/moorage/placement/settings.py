"""What an operator can choose."""

import math
from enum import StrEnum

from msgspec import Struct

from moorage.model.selectors import ANYWHERE, Selector
from moorage.model.sizes import Sizing
from moorage.model.tasks import Mode


class Strategy(StrEnum):
    SPREAD = "spread"
    PACK = "pack"


class Settings(Struct, frozen=True):
    mode: Mode = Mode.WORKSPACES
    idle_hold: float = 600
    overcommit: float = 4
    """Room is lent at once until the peaks on a node add up to this many times its room. 1 lends nothing. Above the
    default, runs end hardly any sooner, since nothing is lent where a task waits."""
    always_scout: bool = False
    namespace_hold: dict[str, int] = {}
    """The most that is kept for the runs of one namespace."""
    namespaces: Selector = ANYWHERE
    placement: Strategy = Strategy.SPREAD
    take_over: bool = False
    """Whether runs that Tekton gives an Affinity Assistant are placed too."""
    sizes: Sizing = Sizing.USE


class Policy(Struct, frozen=True):
    """What the cluster adds to the settings."""

    followed: Mode | None = None
    """The mode that Tekton's assistant has, or had until it was turned off. It replaces `Settings.mode`."""
    since: float = math.inf
    """Runs that were created before this began under other settings, or before Moorage."""
