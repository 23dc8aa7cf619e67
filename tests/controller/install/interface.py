"""The names that the controller shows to the outside, taken from its code."""

import ast
import time

from moorage.controller.metrics import Metrics
from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.watchdog.metrics import Metrics as WatchdogMetrics
from moorage.placement.planner import Planner
from moorage.placement.reasons import Reason
from tests.controller.install.tools import ROOT

SUFFIXES = {"counter": ["_total"], "info": ["_info"], "histogram": ["", "_bucket", "_count", "_sum"]}


def metrics():
    """The series of each metric that a leader or the watchdog serves, the one to name it by first."""
    mirror = Mirror(None, Options())
    served = Metrics(mirror)
    served.planner = Planner(mirror.cluster, Options().settings, mirror.runs, time.monotonic, time.time)
    registries = served.registry, WatchdogMetrics().registry
    families = [family for each in registries for family in each.collect() if family.name.startswith("moorage_")]
    return [[family.name + suffix for suffix in SUFFIXES.get(family.type, [""])] for family in families]


def reasons(part, *makers):
    """The CamelCase words that a part passes to these functions or, for `return`, returns first in a tuple."""
    found = set()
    for file in (ROOT / "src/moorage" / part).glob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "id", "") in makers:
                values = [inner for argument in node.args[:2] for inner in ast.walk(argument)]
            elif isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple) and "return" in makers:
                values = node.value.elts[:1]
            else:
                continue
            words = (value.value for value in values if isinstance(value, ast.Constant))
            found |= {w for w in words if isinstance(w, str) and w.isalpha() and w[0].isupper()}
    return found


def controller_reasons():
    return {reason.value for reason in Reason}
