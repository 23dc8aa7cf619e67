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


def families(leads=True):
    """The metrics of a replica and of the watchdog, each with the names of its labels."""
    mirror = Mirror(None, Options())
    served = Metrics(mirror)
    if leads:
        served.planner = Planner(mirror.cluster, Options().settings, mirror.runs, time.monotonic, time.time)
    for registry in (served.registry, WatchdogMetrics().registry):
        for family in (family for family in registry.collect() if family.name.startswith("moorage_")):
            # The library keeps the names of labels private, and a metric with no sample shows them nowhere else.
            declared = family if hasattr(family, "_labelnames") else registry._names_to_collectors[family.name]
            yield family, list(family.samples[0].labels) if family.type == "info" else declared._labelnames


def name_of(family):
    return family.name + SUFFIXES.get(family.type, [""])[0]


def metrics():
    """The series of each metric that a leader or the watchdog serves."""
    return [[family.name + suffix for suffix in SUFFIXES.get(family.type, [""])] for family, _ in families()]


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
