"""What a run may cost the controller, in time on its event loop and in memory."""

import asyncio
import base64
import json

import pytest
from msgspec import Raw

from moorage.controller import budget, predictions
from moorage.controller.mirror import Mirror
from moorage.controller.options import Options
from moorage.controller.worker import Worker
from moorage.placement.state.runs import Prediction
from moorage.tekton.catalog import Objects
from moorage.tekton.predict import predict
from tests.controller.support import Scraper, memory, nodes_of, on, overlap, succeed, told
from tests.sandbox.manifests import FOREVER, node, pipeline_run, storage_class, task

DOUBLING = [{"cel": "['x']" + ".map(s, s + s)" * 26 + " == []"}]
REMOTE = {"name": "build", "taskRef": {"resolver": "git", "params": [{"name": "pathInRepo", "value": "build.yaml"}]}}
DONE = {"conditions": [{"type": "Succeeded", "status": "True"}]}


class Watched:
    """A mirror that is given objects directly."""

    def __init__(self):
        self.mirror = Mirror(None, Options())
        self.predictions = self.mirror.predictions
        self._version = 0

    def see(self, obj):
        self._version += 1
        meta = obj["metadata"]
        meta |= {"uid": meta["name"], "resourceVersion": str(self._version)}
        [watch] = [watch for watch in self.mirror.watches if watch.path.endswith(f"/{obj['kind'].lower()}s")]
        watch._accept(Raw(json.dumps(obj).encode()))
        return self.mirror.cluster.runs.get(meta["uid"])

    async def settled(self, run):
        await self.predictions.prepare([run], 60)
        return self.predictions(run)


@pytest.fixture
async def watched():
    watched = Watched()
    work = asyncio.create_task(watched.predictions.run())
    await asyncio.sleep(0)
    yield watched
    work.cancel()
    await asyncio.wait([work])


def chain(name, length, *more, **fields):
    tasks = (task(f"t{n}", "1Gi", "src", [f"t{n - 1}"][:n]) for n in range(length))
    return pipeline_run(name, *tasks, *more, **fields)


def skipped(count):
    """Tasks that make a run large, and make no pods."""
    never = [{"input": "a", "operator": "in", "values": ["b"]}]
    return [{"name": f"s{n}", "when": never, "taskSpec": {"steps": [{"image": "busybox"}]}} for n in range(count)]


def stored_task(size):
    spec = task("any", size)["taskSpec"]
    return {
        "apiVersion": "tekton.dev/v1",
        "kind": "Task",
        "metadata": {"name": "build", "namespace": "default"},
        "spec": spec,
    }


def request(owner):
    data = base64.b64encode(json.dumps(stored_task("3Gi")).encode()).decode()
    meta = {"name": f"git-{owner}", "ownerReferences": [{"uid": owner}]}
    spec = {"params": REMOTE["taskRef"]["params"]}
    return {"kind": "ResolutionRequest", "metadata": meta, "spec": spec, "status": {"data": data}}


async def test_small_run_is_predicted_at_once_while_a_large_one_is_predicted_elsewhere(watched):
    manifest = chain("large", 300)
    large, small = watched.see(manifest), watched.see(chain("small", 3))

    assert watched.predictions(large).pending
    assert [task.name for task in watched.predictions(small).run.tasks] == ["t0", "t1", "t2"]
    made, expected = await watched.settled(large), predict(manifest, Objects([]), strict=False)
    assert made == Prediction(expected)
    assert set(made.run.tasks) == set(expected.tasks)


async def test_slow_prediction_follows_what_it_read_and_the_last_one_serves_meanwhile(watched):
    watched.see(stored_task("2Gi"))
    run = watched.see(chain("large", 300, {"name": "last", "taskRef": {"name": "build"}}))
    before = await watched.settled(run)

    watched.see(stored_task("5Gi"))

    assert watched.predictions(run) == before
    assert before.run.tasks[-1].requests == memory("2Gi")
    assert (await watched.settled(run)).run.tasks[-1].requests == memory("5Gi")


@pytest.mark.parametrize(
    ("manifest", "limit"),
    [(pipeline_run("run", task("a", when=DOUBLING)), "CEL expressions"), (chain("run", 1001), "1,000 tasks")],
    ids=["to predict", "to plan"],
)
async def test_run_that_is_too_costly_is_refused_once(watched, manifest, limit):
    refused = await watched.settled(watched.see(manifest))

    run = watched.see(manifest | {"status": {"childReferences": [{"pipelineTaskName": "a"}]}})

    assert limit in refused.refusal
    assert refused.run.tasks == ()
    assert await watched.settled(run) == refused
    assert watched.predictions.refusals == 1


def test_command_that_only_looks_needs_no_worker_and_refuses_a_peak_that_takes_too_long(monkeypatch):
    watched = Watched()
    assert len(watched.predictions(watched.see(chain("first", 300))).run.tasks) == 300

    monkeypatch.setattr(budget, "PLANNING_SECONDS", 0)

    assert "its peak" in watched.predictions(watched.see(chain("second", 300))).refusal


async def test_namespaces_take_turns_at_slow_predictions(watched, monkeypatch):
    order = []

    async def note(self, run, source, find):
        order.append(run.name)
        return Prediction.empty(run)

    monkeypatch.setattr(Worker, "predict", note)
    runs = [watched.see(chain(name, 201, namespace=name[0])) for name in ("a1", "a2", "a3", "b1")]
    for run in runs:
        watched.predictions(run)
    await watched.settled(runs[0])

    assert order == ["a1", "b1", "a2", "a3"]


async def test_run_does_not_wait_for_its_prediction_for_ever(watched, monkeypatch):
    monkeypatch.setattr(Worker, "predict", lambda *_: asyncio.Future())
    monkeypatch.setattr(predictions, "PATIENCE", 0)
    run = watched.see(chain("large", 300))
    assert watched.predictions(run).pending

    watched.mirror.changed.clear()
    await asyncio.wait_for(watched.mirror.changed.wait(), 10)

    assert not watched.predictions(run).pending


async def test_worker_that_dies_costs_one_run_its_prediction():
    manifest, worker = chain("run", 3), Worker()
    run, source = Watched().see(manifest), json.dumps(manifest).encode()

    def kill(lookup):
        worker._process.kill()
        return []

    try:
        assert "was stopped" in (await worker.predict(run, source, kill)).refusal
        assert len((await worker.predict(run, source, lambda lookup: [])).run.tasks) == 3
    finally:
        await worker.stop()


def test_resolved_text_is_kept_once_and_only_while_a_run_that_fetched_it_is_live():
    watched = Watched()
    kept = watched.mirror.resolutions.items
    watched.see(pipeline_run("over", REMOTE) | {"status": DONE})
    for owner in ("over", "first", "second"):
        watched.see(request(owner))
    first, second = (watched.see(pipeline_run(name, REMOTE)) for name in ("first", "second"))

    assert list(kept) == ["git-first", "git-second"]
    assert kept["git-first"].text is kept["git-second"].text
    assert watched.predictions(first).run.tasks[0].requests == memory("3Gi")

    watched.see(pipeline_run("first", REMOTE) | {"status": DONE})

    assert list(kept) == ["git-second"]
    assert watched.predictions(second).run.tasks[0].requests == memory("3Gi")


async def test_run_that_is_too_costly_says_so_and_keeps_the_pods_of_a_claim_together(sandbox):
    scraper = Scraper()
    await sandbox.start_controller(scraper.flag)
    pair = (task(name, "1Gi", "src", seconds=FOREVER) for name in ("left", "right"))
    await sandbox.apply(storage_class(), node("a"), node("b"), pipeline_run("run", *pair, *skipped(1000)))

    for pod in [await sandbox.running("left"), await sandbox.running("right")]:
        sandbox.finish(pod)
    event = await told(sandbox, "NotPredicted")
    await succeed(sandbox, "run")

    assert "placed pod by pod, because it has more than 1,000 tasks" in event.message
    assert len(set(nodes_of(sandbox).values())) == 1
    assert overlap(*sandbox.pods(role="task"))
    assert await scraper.value("moorage_costly_runs_total") == 1


async def test_large_run_waits_for_its_prediction_and_starts_where_its_later_task_fits(sandbox, controller):
    tasks = task("clone", "1Gi", "src"), task("build", "1Gi", "src", "clone"), *skipped(250)
    run = pipeline_run("run", *tasks, taskRunSpecs=[{"pipelineTaskName": "build", "podTemplate": on("small")}])
    await sandbox.apply(storage_class(), node("roomy", "64Gi"), node("small", "4Gi"), run)

    await succeed(sandbox, "run")

    assert nodes_of(sandbox) == {"clone": "small", "build": "small"}
