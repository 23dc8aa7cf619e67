from moorage.sandbox.controllers import WEBHOOKS
from moorage.sandbox.processes import free_port
from tests.cli.inspection.commands import data
from tests.controller.support import Scraper, succeed
from tests.sandbox.manifests import node, pipeline_run, storage_class, task


async def test_only_pods_that_slip_past_an_unreachable_webhook_are_counted(sandbox):
    scraper = Scraper()
    controller = await sandbox.start_controller(scraper.flag)
    await sandbox.apply(node("only"), storage_class())

    async def webhook_is(result):
        checks = (await data(sandbox, "doctor", False, exit_code=None))["checks"]
        return any((check["name"], check["result"]) == ("Webhook", result) for check in checks)

    await sandbox.until(lambda: webhook_is("ok"))
    await sandbox.apply(
        pipeline_run("gated", task("clone", "1Gi", "src"), task("notify")),
        pipeline_run("opted-out", task("clone", "1Gi", "src"), mode="disabled"),
    )
    await succeed(sandbox, "gated", "opted-out")
    assert await scraper.value("moorage_missed_pods_total") == 0

    # As behind a firewall: the leader is well, and has registered an address that nobody answers.
    await controller.process.stop()
    closed = free_port()
    await sandbox.start_controller(scraper.flag, f"--webhook-url=https://127.0.0.1:{closed}")

    async def registered():
        return f":{closed}/" in (await sandbox.client.get(WEBHOOKS))["webhooks"][0]["clientConfig"]["url"]

    await sandbox.until(registered)
    await sandbox.until(lambda: webhook_is("failed"))
    await sandbox.apply(pipeline_run("missed", task("clone", "1Gi", "src"), task("notify")))
    await sandbox.ended("missed")

    assert await scraper.value("moorage_missed_pods_total") == 1
