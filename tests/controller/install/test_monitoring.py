import asyncio
import json
import re
import shutil
from subprocess import PIPE

import pytest
import yaml

from tests.controller.install.interface import controller_reasons, metrics
from tests.controller.install.tools import ROOT, execute, tool

ALERTS, CASES = ROOT / "deploy/alerts.yaml", ROOT / "tests/controller/install/alerts_test.yaml"
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
PANELS = json.loads((ROOT / "deploy/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"].replace("$__rate_interval", "5m") for panel in PANELS for target in panel.get("targets", ())]


def test_every_metric_that_is_watched_is_served():
    watched = set(re.findall(r"moorage_\w+", " ".join([*QUERIES, *(rule["expr"] for rule in RULES)])))

    assert watched
    assert watched <= {series for metric in metrics() for series in metric}


def test_every_reason_that_is_watched_is_given():
    watched = {reason for choice in re.findall(r'reason=~"(.*?)"', ALERTS.read_text()) for reason in choice.split("|")}

    assert watched
    assert watched <= controller_reasons()


def test_every_alert_and_the_remark_on_holds_have_a_case():
    (remark,) = re.findall(r"^#   (unless .*)", ALERTS.read_text(), re.M)

    assert [text for text in (remark, *(rule["alert"] for rule in RULES)) if text not in CASES.read_text()] == []


async def test_prometheus_loads_the_alerts_and_the_queries_of_the_dashboard(tmp_path):
    recorded = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": recorded}]}))
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS), "panels.yaml"]}))

    server = await asyncio.create_subprocess_exec(
        await tool("prometheus"), "--web.listen-address=127.0.0.1:0", cwd=tmp_path, stderr=PIPE
    )
    log = ""
    try:
        async with asyncio.timeout(60):
            while "ready to receive" not in log and (line := await server.stderr.readline()):
                log += line.decode()
    finally:
        if server.returncode is None:
            server.kill()
        await server.wait()

    assert "ready to receive" in log, log


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not on PATH, and conda-forge has no build of it")
async def test_promtool_accepts_the_rules_and_sees_each_alert_fire():
    await execute("promtool", "check", "rules", ALERTS)
    await execute("promtool", "test", "rules", CASES)
