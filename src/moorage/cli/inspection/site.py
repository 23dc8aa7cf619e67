"""Where Moorage and Tekton are in a cluster, and whether a controller leads."""

import asyncio
import time
from email.utils import parsedate_to_datetime
from typing import Any

import msgspec
from msgspec import Struct

from moorage.controller.install.installation import HOME, WATCHDOG
from moorage.controller.options import Options
from moorage.controller.policy import default_mode, namespaces
from moorage.kube.client import ApiError, Client, Query
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.tasks import Mode
from moorage.model.times import parse_time
from moorage.placement.settings import Settings

WEBHOOKS = path("admissionregistration.k8s.io/v1", "mutatingwebhookconfigurations", name=names.WEBHOOKS)
TEKTON_CONFIG = path("operator.tekton.dev/v1alpha1", "tektonconfigs", name="config")
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"


class Leadership(Struct, frozen=True, rename="camel"):
    state: str
    """`leading`, `down`, `absent` where there is no Lease, or `unknown` where it may not be read."""
    leader: str = ""
    mode: Mode | None = None
    renewed: str = ""
    followed: str = ""
    """The mode that Moorage took from Tekton's flag, and keeps when the assistant is turned off."""
    namespaces: Manifest | None = None
    """The label selector of those whose runs it places. None stands for all."""

    @property
    def alive(self) -> bool:
        return self.state == "leading"

    @property
    def gone(self) -> bool:
        return self.state in ("down", "absent")


class Site(Struct, frozen=True):
    namespace: str
    tekton_namespace: str
    leadership: Leadership
    webhooks: Manifest | None
    tekton_config: Manifest | None
    has_watchdog: bool = False
    """It is looked for only while the controller is down."""

    @property
    def takes_over(self) -> bool:
        return any(hook["name"] == names.ASSISTANTS_HOOK for hook in (self.webhooks or {}).get("webhooks") or ())

    @property
    def options(self) -> Options:
        settings = Settings(mode=self.leadership.mode or Mode.WORKSPACES, take_over=self.takes_over)
        return Options(settings=settings, namespace=self.namespace, tekton_namespace=self.tekton_namespace)


async def find_site(client: Client, namespace: str | None = None, tekton_namespace: str | None = None) -> Site:
    webhooks, config = await peek(client, WEBHOOKS), await peek(client, TEKTON_CONFIG)
    noted = (webhooks["metadata"].get("annotations") or {}).get(HOME) if webhooks else None
    namespace = namespace or noted or names.NAMESPACE
    target = (config.get("spec") or {}).get("targetNamespace") if config else None
    tekton_namespace = tekton_namespace or target or Options().tekton_namespace
    lead = await leadership(client, namespace)
    watchdog = lead.state == "down" and await peek(client, path("apps/v1", "deployments", namespace, WATCHDOG))
    return Site(namespace, tekton_namespace, lead, webhooks, config, bool(watchdog))


async def leadership(client: Client, namespace: str) -> Leadership:
    """The Lease's age is taken from the API server's clock, since a laptop's can be far off."""
    try:
        async with client.request("GET", path("coordination.k8s.io/v1", "leases", namespace, names.LEASE)) as answer:
            lease, date = msgspec.json.decode(await answer.read(), type=dict[str, Any]), answer.headers.get("Date")
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return Leadership("absent" if error.status == 404 else "unknown")
    now = parsedate_to_datetime(date).timestamp() if date else time.time()
    spec, notes = lease.get("spec") or {}, lease["metadata"].get("annotations") or {}
    holder, renewed = spec.get("holderIdentity") or "", spec.get("renewTime") or ""
    alive = holder and now < parse_time(renewed) + (spec.get("leaseDurationSeconds") or 0)
    # An identity is the pod's name and a random suffix.
    leader = (holder.rpartition("_")[0] or holder) if alive else ""
    state, followed = "leading" if alive else "down", notes.get(names.FOLLOWED_MODE, "")
    return Leadership(state, leader, default_mode(notes), renewed, followed, namespaces(notes))


async def peek(client: Client, where: str, query: Query | None = None) -> Manifest | None:
    """None where it does not exist, or the user may not read it."""
    try:
        return await client.get(where, query)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None


async def peek_all(client: Client, where: str, query: Query) -> list[Manifest]:
    try:
        return await client.items(where, query)
    except ApiError as error:
        if error.status != 403:
            raise
        return []


async def last_word(client: Client, site: Site) -> Leadership:
    """A killed leader's Lease looks alive until it runs out. So this waits until it is either renewed or over."""
    first = now = site.leadership
    while now.alive and now.renewed == first.renewed:
        await asyncio.sleep(0.25)
        now = await leadership(client, site.namespace)
    return now
