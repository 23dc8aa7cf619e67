"""`doctor`'s check of what learning sizes needs."""

import asyncio

from moorage.cli.inspection.checks import APPLY_AGAIN, Check, Result
from moorage.controller.install.installation import Installation
from moorage.kube.client import ApiError, Client, KubeError
from moorage.kube.usage import API, read_usage
from moorage.model.samples import API_VERSION, KIND
from moorage.model.sizes import Sizing

PATIENCE = 5
"""As long as the controller waits."""


async def check_sizes(client: Client, namespace: str, install: Installation | None, is_installed: bool) -> Check:
    flags = install.flags if install else ()
    if f"--sizes={Sizing.OFF}" in flags:
        return Check(Result.SKIPPED, "They are turned off, so runs are placed by their requests alone.")
    if is_installed and await client.find(f"/apis/{API_VERSION}") is None:
        return Check(Result.FAILED, f"The kind {KIND} is missing, so nothing is learned.", APPLY_AGAIN)
    if problem := await _problem(client, namespace):
        lost = "Moorage then learns durations, but of memory only what evictions and OOM kills show, and no CPU."
        return Check(Result.WARNING, f"The API {API} {problem}. {lost}", "Install or repair metrics-server.")
    use = " Under --sizes observe, that places no run." if f"--sizes={Sizing.OBSERVE}" in flags else ""
    return Check(Result.OK, f"The API {API} answers, so Moorage can learn what tasks use.{use}")


async def _problem(client: Client, namespace: str) -> str:
    try:
        async with asyncio.timeout(PATIENCE):
            await read_usage(client, namespace)
    except ApiError as error:
        # That is about the user's rights. The controller's are checked under RBAC.
        if error.status in (401, 403):
            raise
        return "is not served" if error.status == 404 else f"answers {error.status}"
    except (KubeError, TimeoutError):
        return "gives no answer that can be used"
    return ""
