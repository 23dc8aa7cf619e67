"""What the planner has said or found out that no object shows. A fact holds for a while, and is then forgotten."""

from collections.abc import Hashable
from enum import Enum


class Fact(Enum):
    """The values are seconds."""

    TOLD = 1800
    """A run or a pod has had an Event. The API server keeps one for an hour."""
    PROFILE = 600
    """A scheduler's name has turned out to be a profile of the default scheduler."""
    REVIEWED = 30
    """The API server was asked whether a service account may start pods in a namespace."""


Facts = dict[tuple[Fact, Hashable], float]
"""Until when each holds, by its kind and its subject."""
