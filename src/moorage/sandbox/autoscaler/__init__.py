"""A simulated node autoscaler, which follows the rules of Cluster Autoscaler or of Karpenter."""

from moorage.sandbox.autoscaler.pools import AutoscalerSpec, Pool
from moorage.sandbox.autoscaler.scaling import Autoscaler

__all__ = ["Autoscaler", "AutoscalerSpec", "Pool"]
