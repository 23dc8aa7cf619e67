"""What node autoscalers show of themselves."""

from msgspec import Struct


class Autoscaler(Struct, frozen=True):
    """An object whose presence shows that the cluster can grow."""

    name: str


class Verdict(Struct, frozen=True):
    """What an autoscaler said about a pending pod."""

    pod: str
    """Its UID."""
    adds_node: bool
    at: float
