"""Shows the flags that are installed, and whose runs they give to Moorage."""

import shlex
from collections.abc import Iterable

from moorage.cli.inspection.checks import Check, Result
from moorage.cli.inspection.site import Site, peek
from moorage.controller.install.commands import (
    OPT_IN,
    SELECTOR,
    TAKE_OVER,
    apply_command,
    selector_of,
    take_over_command,
)
from moorage.controller.install.installation import Installation
from moorage.kube.client import Client
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.selectors import ANYWHERE, Selector
from moorage.model.wording import counted, listed

MOST_NAMED = 5


async def check_first_install(client: Client) -> Check:
    if teams := await _with_runs(client, await _namespaces(client, OPT_IN)):
        message = f"The install above would take over the runs in {teams}, because of the label {OPT_IN}."
        return Check(Result.WARNING, message, "Remove it from namespaces that are to keep the assistant.")
    return Check(Result.SKIPPED, f"The install above changes nothing until a namespace has the label {OPT_IN}.")


async def check_flags(client: Client, site: Site, install: Installation | None, has_assistant: bool) -> Check:
    """`install` is None for a controller that has no Deployment. Its webhook then shows the two flags that matter."""
    everywhere = await _namespaces(client)
    hooks = (site.webhooks or {}).get("webhooks")
    registered = Selector.from_label_selector(hooks[0].get("namespaceSelector") or {}) if hooks else None
    in_force = {name for name, labels in everywhere.items() if registered and registered.matches(labels)}
    if install:
        takes_over, is_narrowed = TAKE_OVER in install.flags, bool(selector_of(install))
        chosen, flags = set(await _namespaces(client, selector_of(install))), shlex.join(install.flags)
    elif registered:
        takes_over, is_narrowed, chosen = site.takes_over, registered != ANYWHERE, in_force
        shown = {TAKE_OVER: takes_over, f"{SELECTOR} for {registered}": is_narrowed}
        flags = " ".join(flag for flag, is_set in shown.items() if is_set)
    else:
        return Check(Result.SKIPPED, "There is neither a Deployment nor a webhook that would show them.")
    said = f"{flags}." if flags else f"Neither {TAKE_OVER} nor {SELECTOR}."
    if followed := site.leadership.followed:
        said += f" It keeps the mode {followed}, which it took from Tekton's flag ({names.FOLLOWED_MODE} on its Lease)."

    placed = chosen if takes_over or not has_assistant else set()
    before = in_force if site.takes_over or not has_assistant else set()
    if registered and (changes := await _changes(client, gained=placed - before, lost=before - placed)):
        message = f"{said} The webhook still goes by other flags. Once a replica with these leads, {changes}."
        return Check(Result.WARNING, message, "If that was not meant, apply the earlier flags again.")
    if has_assistant and not is_narrowed:
        teams = await _with_runs(client, everywhere)
        when = "takes" if takes_over else "will, once the assistant is turned off, take"
        message = f"{said} With no {SELECTOR}, Moorage {when} the runs of every namespace"
        message += f", such as those in {teams}." if teams else "."
        remedy = f"To leave it only the namespaces with the label {OPT_IN}, give it that selector"
        return Check(
            Result.WARNING, message, remedy + (":" if install else "."), take_over_command(install) if install else ""
        )
    if not has_assistant and (teams := await _with_runs(client, everywhere.keys() - chosen)):
        message = f"{said} The assistant is off, and the selector leaves out the runs in {teams}."
        return Check(Result.WARNING, message, "Nothing keeps their tasks together. Label those namespaces to match.")
    if not is_narrowed:
        said += " Moorage has every namespace."
    else:
        said += f" They select {counted(len(chosen), 'namespace')}" + (
            f": {listed(sorted(chosen))}." if chosen else "."
        )
    return Check(Result.OK, said, "This keeps them:", apply_command(install)) if install else Check(Result.OK, said)


async def _changes(client: Client, gained: set[str], lost: set[str]) -> str:
    ways = ((await _with_runs(client, gained), "go to Moorage"), (await _with_runs(client, lost), "leave Moorage"))
    return ", and ".join(f"the runs in {teams} {way}" for teams, way in ways if teams)


async def _namespaces(client: Client, selector: str = "") -> dict[str, dict[str, str]]:
    """Their labels, by name."""
    found = await client.items(path("v1", "namespaces"), {"labelSelector": selector})
    return {obj["metadata"]["name"]: obj["metadata"].get("labels") or {} for obj in found}


async def _with_runs(client: Client, namespaces: Iterable[str]) -> str:
    """Names the first few that have a PipelineRun. Listing all runs could take minutes."""
    found: list[str] = []
    for name in sorted(namespaces):
        page = await peek(client, path("tekton.dev/v1", "pipelineruns", name), {"limit": "1"})
        if page and page["items"]:
            if len(found) == MOST_NAMED:
                return listed([*found, "more"], MOST_NAMED + 1)
            found.append(name)
    return listed(found)
