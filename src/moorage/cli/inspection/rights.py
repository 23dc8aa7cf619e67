"""Asks whether Moorage's accounts have their rights or, until it is installed, whether the user may install."""

import asyncio

import msgspec

from moorage.cli.inspection.checks import APPLY_AGAIN, Check, Result
from moorage.cli.inspection.site import Site
from moorage.controller.install.installation import NAME, WATCHDOG, Installation, manifests
from moorage.controller.install.rbac import GRANTS, WATCHDOG_GRANTS, Grant, Scope
from moorage.kube.client import Client
from moorage.kube.paths import path, plural_of
from moorage.model.errors import Manifest
from moorage.model.wording import listed

_API = "authorization.k8s.io/v1"


async def check_rights(client: Client, site: Site) -> Check:
    if await client.find(path("v1", "serviceaccounts", site.namespace, NAME)):
        return await _installed_rights(client, site)
    if site.leadership.alive:
        return Check(Result.SKIPPED, f"The controller does not run as the service account {site.namespace}/{NAME}.")
    objects = manifests(Installation("", site.namespace, site.tekton_namespace))
    wanted = [
        _access(
            "create", obj["apiVersion"].rpartition("/")[0], plural_of(obj["kind"]), obj["metadata"].get("namespace")
        )
        for obj in objects
    ]
    if lacking := await _lacking(client, "selfsubjectaccessreviews", {}, wanted):
        return Check(Result.WARNING, f"You may not {listed(lacking)}.", "Have an administrator install Moorage.")
    return Check(Result.OK, "You may create all that the installation has.")


async def _installed_rights(client: Client, site: Site) -> Check:
    accounts: dict[str, tuple[Grant, ...]] = {NAME: GRANTS}
    if await client.find(path("v1", "serviceaccounts", site.namespace, WATCHDOG)):
        accounts[WATCHDOG] = WATCHDOG_GRANTS
    for account, grants in accounts.items():
        if lacking := await _lacking_grants(client, site, account, grants):
            message = f"The service account {site.namespace}/{account} may not {listed(lacking)}."
            return Check(Result.FAILED, message, f"{APPLY_AGAIN} Check that it has Tekton's namespace.")
    names = listed([f"{site.namespace}/{account}" for account in accounts])
    return Check(Result.OK, f"No right is missing for {names}.")


async def _lacking_grants(client: Client, site: Site, account: str, grants: tuple[Grant, ...]) -> list[str]:
    where = {Scope.CLUSTER: None, Scope.OWN: site.namespace, Scope.TEKTON: site.tekton_namespace}
    wanted = [
        _access(verb, grant.group, resource, where[grant.scope], name)
        for grant in grants
        for resource in grant.resources
        for verb in grant.verbs
        for name in grant.names or ("",)
    ]
    groups = ["system:authenticated", "system:serviceaccounts", f"system:serviceaccounts:{site.namespace}"]
    who = {"user": f"system:serviceaccount:{site.namespace}:{account}", "groups": groups}
    return await _lacking(client, "subjectaccessreviews", who, wanted)


def _access(verb: str, group: str, resource: str, namespace: str | None, name: str = "") -> Manifest:
    resource, _, part = resource.partition("/")
    return {
        "verb": verb,
        "group": group,
        "resource": resource,
        "subresource": part,
        "namespace": namespace or "",
        "name": name,
    }


async def _lacking(client: Client, reviews: str, who: Manifest, wanted: list[Manifest]) -> list[str]:
    lane = asyncio.Semaphore(8)

    async def allowed(access: Manifest) -> bool:
        async with lane:
            answer = await client.send("POST", path(_API, reviews), {"spec": {**who, "resourceAttributes": access}})
        return bool(msgspec.json.decode(answer)["status"]["allowed"])

    answers = await asyncio.gather(*map(allowed, wanted))
    return list(dict.fromkeys(_phrase(access) for access, yes in zip(wanted, answers, strict=True) if not yes))


def _phrase(access: Manifest) -> str:
    what = "/".join(filter(None, (access["resource"], access["subresource"], access["name"])))
    return f"{access['verb']} {what}" + (f" in {access['namespace']}" if access["namespace"] else "")
