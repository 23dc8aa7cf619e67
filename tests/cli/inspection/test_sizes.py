"""`moorage sizes`, and what `doctor` says of learning."""

import json

import pytest

from moorage.controller.install.rbac import TEAM_GRANTS
from moorage.kube.histories import record_manifest
from moorage.model.errors import MoorageError
from moorage.model.samples import Lesson, Sample, TaskHistory
from moorage.model.sizes import Subject
from moorage.placement.learning.records import learn
from tests.cli.inspection.commands import data, run, text
from tests.controller.proxy import Proxy
from tests.sandbox.manifests import namespace

NOW = 2_000_000_000


def record(pipeline="app", source="", where="default"):
    build = TaskHistory((Sample("run", NOW, 312, 6144, cpu=1792),), cpu_request=500, memory_request=512)
    lesson = Lesson(where, Subject(pipeline, source), {"build": build, "push": TaskHistory((Sample("run", NOW, 9),))})
    return record_manifest(learn(None, lesson, NOW), {"name": lesson.subject.record_name, "namespace": where})


@pytest.mark.quick
async def test_sizes_are_listed_beside_the_requests_with_null_for_what_is_unknown(sandbox):
    await sandbox.apply(record(), record("other"))

    build, push = (await data(sandbox, "sizes", "app"))["tasks"]

    expected = {"namespace": "default", "pipeline": "app", "task": "build", "runs": 1}
    assert (expected | {"memory": "6759Mi", "cpu": "1792m", "seconds": 312}).items() <= build.items()
    assert build["requests"] == {"cpu": "500m", "memory": "512Mi"}
    assert (push["memory"], push["cpu"], push["seconds"]) == (None, None, 9)
    assert "app build 1 6.6Gi 6Gi 512Mi - 1792m 500m 5m app push 1 ? ? - - ? - 9s" in await text(sandbox, "sizes")


async def test_team_lists_and_forgets_its_own_with_the_rights_that_its_role_gains(sandbox):
    rbac, meta = "rbac.authorization.k8s.io", {"name": "edit", "namespace": "team"}
    rules = [grant.to_rule() for grant in TEAM_GRANTS.values()]
    binding = {"roleRef": {"apiGroup": rbac, "kind": "Role", "name": "edit"}}
    binding["subjects"] = [{"kind": "ServiceAccount", "name": "default", "namespace": "team"}]
    await sandbox.apply(
        namespace("team"),
        {"apiVersion": f"{rbac}/v1", "kind": "Role", "metadata": meta, "rules": rules},
        {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding", "metadata": meta, **binding},
        *(record(name, where=where) for name in ("app", "other") for where in ("team", "default")),
    )
    kubeconfig = await sandbox.plane.kubeconfig_for("team", "default")

    await run(kubeconfig, "forget", "app", namespace="team")

    left = json.loads(await run(kubeconfig, "sizes", namespace="team", output="json"))["tasks"]
    assert {(task["namespace"], task["pipeline"]) for task in left} == {("team", "other")}
    assert len((await data(sandbox, "sizes", None, True))["tasks"]) == 6
    with pytest.raises(MoorageError, match="Nothing is known of app in namespace team"):
        await run(kubeconfig, "forget", "app", namespace="team")


async def test_names_stay_text_in_the_terminal(sandbox):
    await sandbox.apply(record("app\x1b[2J\nfake row", "\x07"))

    printed = await run(sandbox.plane.kubeconfig, "sizes")

    assert "\x1b" not in printed and "\x07" not in printed and "\nfake" not in printed


async def test_doctor_says_what_is_lost_without_the_metrics_api(sandbox, tmp_path):
    async with Proxy.start(sandbox.client, tmp_path) as proxy:
        proxy.before = lambda request, body: "metrics.k8s.io" in request.path and 404
        checks = json.loads(await run(proxy.kubeconfig, "doctor", False, output="json", exit_code=None))["checks"]

    assert (checks[-1]["name"], checks[-1]["result"]) == ("Sizes", "warning")
    assert "only what evictions and OOM kills show" in checks[-1]["message"]
