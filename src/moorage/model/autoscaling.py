"""What node autoscalers show of themselves."""

from msgspec import Struct

CLUSTER_AUTOSCALER = "Cluster Autoscaler"
KARPENTER = "Karpenter"


class Autoscaler(Struct, frozen=True):
    """An object whose presence shows that the cluster can grow."""

    name: str
    growing: bool = False
    """Whether it says that a node is on its way."""


class Verdict(Struct, frozen=True):
    """What an autoscaler said about a pending pod."""

    pod: str
    """Its UID."""
    adds_node: bool
    at: float
    node: str = ""
    """The node that it names, where that exists already."""
