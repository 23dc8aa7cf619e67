import re

from moorage.cli.inspection.explain import Explanation
from moorage.cli.inspection.findings import Finding
from moorage.cli.inspection.node_verdicts import Reason, Verdict
from moorage.cli.operate.text import explanation


def test_a_large_cluster_fits_on_a_narrow_screen_with_the_assistants_node_on_top(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "ip-10-0-{}.eu-west-1.compute.internal".format
    nodes = [Verdict(name("x"), Reason.TAKEN, "has the assistant")]
    nodes += (Verdict(name(n), Reason.BUSY, f"has only {n % 40}Gi of the 50Gi of memory free") for n in range(5000))
    found = Explanation(
        "PipelineRun", "ci", "b", "Waiting", "Moorage", "", [], [Finding([], "R", "c", [], nodes)], [], []
    )

    lines = re.sub(r"\x1b\[\d+m", "", "\n".join(explanation(found))).splitlines()

    assert lines[lines.index("Node by node") + 1].endswith("has the assistant")
    assert "4,000 more nodes" in lines[-1]
    assert len(lines) < 50
    assert max(map(len, lines)) <= 80
