"""Checks a cluster, before or after Moorage is installed. It leaves nothing behind."""

import asyncio
import re
import uuid
from collections.abc import AsyncIterator

from msgspec.structs import replace

from moorage.cli.inspection.checks import APPLY_AGAIN, Check, Result
from moorage.cli.inspection.flags import check_first_install, check_flags
from moorage.cli.inspection.learning import check_sizes
from moorage.cli.inspection.platforms import check_nodes
from moorage.cli.inspection.rights import check_rights
from moorage.cli.inspection.site import WEBHOOKS, Site, peek, peek_all
from moorage.controller import manifests
from moorage.controller.install.commands import (
    OPT_IN,
    SELECTOR,
    TAKE_OVER,
    apply_command,
    read_installation,
    selector_of,
    take_over_command,
)
from moorage.controller.install.installation import (
    ENFORCE,
    KUBELET_PORT,
    NAME,
    NO_DEFAULT_NODE_SELECTOR,
    WATCHDOG,
    WEBHOOK_PORT,
    Installation,
)
from moorage.controller.probe import holds_are_honoured, probe_node
from moorage.controller.replica import OLDEST_KUBERNETES, kubernetes_minor
from moorage.kube.client import ApiError, Client
from moorage.kube.objects import read_assistant_mode
from moorage.kube.paths import path
from moorage.model import names
from moorage.model.errors import Manifest
from moorage.model.nodes import Node
from moorage.model.pods import Role
from moorage.model.selectors import Selector
from moorage.model.tasks import Mode
from moorage.model.wording import counted

OK, TODO, WARNING, FAILED, SKIPPED = Result
PROBES = 3
NAMESPACES_TRIED = 5
SETTLE_SECONDS = 1.0
_ONLY_THE_FLAG_CURES = {
    True: "In this mode Tekton itself refuses a task with two claims, until the flag is disabled.",
    False: "In this mode all of a run's tasks stay on one node, until the flag is disabled.",
}
"""By whether it is `workspaces`."""
_LEFT_BEHIND = f"{names.ROLE} in ({Role.SCOUT},{Role.ANCHOR},{Role.HOLD}),!{names.TASK_RUN}"


class Doctor:
    def __init__(self, client: Client, site: Site, namespace: str, probe: bool) -> None:
        """`namespace` takes the probe's pods until Moorage has its own."""
        self._client, self._site, self._namespace, self._probe = client, site, namespace, probe
        self._installed = site.webhooks is not None or site.leadership.alive

    async def checks(self) -> AsyncIterator[Check]:
        for name, check in (
            ("Kubernetes", self._kubernetes),
            ("Tekton", self._tekton),
            ("Nodes", lambda: check_nodes(self._client)),
            ("coschedule", self._coschedule),
            ("Controller", self._controller),
            ("Flags", self._flags),
            ("Watchdog", self._watchdog),
            ("Preemption", self._preemption),
            ("Namespace", self._own_namespace),
            ("RBAC", lambda: check_rights(self._client, self._site)),
            ("Webhook", self._webhook),
            ("Holds", self._holds),
            ("Sizes", self._sizes),
        ):
            try:
                yield replace(await check(), name=name)
            except ApiError as error:
                if error.status == 401:
                    raise
                yield Check(WARNING, f"Not checked. {_refusal(error)}", name=name)

    async def _kubernetes(self) -> Check:
        version = (await self._client.get("/version")).get("gitVersion", "of an unknown version")
        if await kubernetes_minor(self._client) < OLDEST_KUBERNETES:
            return Check(FAILED, f"{version} is too old.", f"Upgrade to 1.{OLDEST_KUBERNETES} or later.")
        return Check(OK, f"{version} at {self._client.connection.server}.")

    async def _tekton(self) -> Check:
        if await self._client.find("/apis/tekton.dev/v1") is None:
            return Check(
                FAILED, "The API tekton.dev/v1 is not served.", "Install Tekton Pipelines, or check --context."
            )
        version = await self._tekton_version()
        return Check(OK, f"Pipelines {version}." if version else "The API tekton.dev/v1 is served.")

    async def _tekton_version(self) -> str:
        info = await peek(self._client, path("v1", "configmaps", self._site.tekton_namespace, "pipelines-info"))
        return str(((info or {}).get("data") or {}).get("version", ""))

    async def _feature_flags(self) -> Manifest | None:
        return await self._client.find(path("v1", "configmaps", self._site.tekton_namespace, "feature-flags"))

    async def _deployment(self, name: str = NAME) -> Manifest | None:
        return await self._client.find(path("apps/v1", "deployments", self._site.namespace, name))

    async def _installation(self) -> Installation | None:
        deployment = await self._deployment()
        return read_installation(deployment, bool(await self._deployment(WATCHDOG))) if deployment else None

    async def _coschedule(self) -> Check:
        flags = await self._feature_flags()
        if flags is None:
            message = f"There is no ConfigMap {self._site.tekton_namespace}/feature-flags."
            return Check(FAILED, message, "Pass --tekton-namespace.")
        mode = read_assistant_mode(flags, await self._tekton_version())
        if mode is Mode.DISABLED:
            by_name = (flags["data"].get("coschedule") or "").lower() == Mode.DISABLED
            off = "disabled" if by_name else "workspaces, but disable-affinity-assistant is true"
            if self._installed:
                return Check(OK, f"{off}, so Tekton's Affinity Assistant is off.")
            message = (
                f"{off}, so the assistant is off. Until Moorage runs, nothing keeps tasks with one claim together."
            )
            return Check(WARNING, message)
        left = _ONLY_THE_FLAG_CURES[mode is Mode.WORKSPACES]
        if not self._installed:
            return Check(OK, f"{mode}, so Tekton's Affinity Assistant places the pods. It can stay on. {left}")
        install = await self._installation()
        if TAKE_OVER in install.flags if install else await self._is_registered_to_take_over():
            return Check(OK, f"{mode}. Moorage takes over in its namespaces, and the rest keep the assistant. {left}")
        selector = (selector_of(install) if install else "") or OPT_IN
        message = f"{mode}, so Tekton's Affinity Assistant places the pods, and Moorage none. {left}"
        remedy = f"With {TAKE_OVER} and {SELECTOR}, Moorage gets the runs of the namespaces with {selector}"
        return Check(TODO, message, remedy + (":" if install else "."), take_over_command(install) if install else "")

    async def _is_registered_to_take_over(self) -> bool:
        """The site has no configuration also where it may not be read. Here that is an error, and not a no."""
        return replace(self._site, webhooks=await self._client.find(WEBHOOKS)).takes_over

    async def _flags(self) -> Check:
        install = await self._installation()
        if not (install or self._installed):
            return await check_first_install(self._client)
        flags = await self._feature_flags()
        is_on = flags is None or read_assistant_mode(flags, await self._tekton_version()) is not Mode.DISABLED
        return await check_flags(self._client, self._site, install, is_on)

    async def _watchdog(self) -> Check:
        namespace, watchdog = self._site.namespace, await self._deployment(WATCHDOG)
        risk = "If the controller goes down, gated pods wait until someone runs `moorage release`."
        if watchdog and watchdog["status"].get("readyReplicas"):
            return Check(OK, "It is ready to free the runs if no replica leads.")
        if watchdog:
            look = f"kubectl -n {namespace} describe deployment,pods -l app.kubernetes.io/name={NAME}"
            return Check(WARNING, f"The Deployment {namespace}/{WATCHDOG} has no ready pod. {risk}", "See why:", look)
        if install := await self._installation():
            enable = " --set watchdog.enabled=true" if install.helm_release else ""
            command = apply_command(replace(install, watchdog=True)) + enable
            return Check(WARNING, f"There is no Deployment {namespace}/{WATCHDOG}. {risk}", "Install it:", command)
        if self._installed:
            return Check(SKIPPED, "The controller has no Deployment. Run `moorage watchdog` wherever it runs.")
        return Check(SKIPPED, "It is installed with the controller.")

    async def _preemption(self) -> Check:
        name = names.PRIORITY_CLASS
        if not self._installed:
            return Check(SKIPPED, f"The PriorityClass {name} is installed with the controller.")
        found = await self._client.find(path("scheduling.k8s.io/v1", "priorityclasses", name=name))
        if found is None:
            return Check(FAILED, f"There is no PriorityClass {name}, which scouts and anchors need.", APPLY_AGAIN)
        if found.get("preemptionPolicy") != "Never":
            message = f"The PriorityClass {name} lets scouts and anchors preempt other pods."
            return Check(FAILED, message, f"Delete it. {APPLY_AGAIN}")
        return Check(OK, f"The PriorityClass {name} keeps scouts and anchors from preempting any pod.")

    async def _controller(self) -> Check:
        site, lead = self._site, self._site.leadership
        deployment = await peek(self._client, path("apps/v1", "deployments", site.namespace, NAME))
        look = f"kubectl -n {site.namespace} describe pods -l app.kubernetes.io/name={NAME}"
        if lead.alive:
            message = f"{lead.leader} leads, in the mode {lead.mode}."
            wanted = deployment["spec"]["replicas"] if deployment else 0
            ready = deployment["status"].get("readyReplicas", 0) if deployment else 0
            if ready < wanted:
                return Check(WARNING, f"{message} {ready} of {wanted} replicas are ready.", "See why:", look)
            return Check(OK, message)
        if not lead.gone:
            return Check(WARNING, f"Not checked. You may not read the Lease {site.namespace}/{names.LEASE}.")
        unbound = await peek_all(self._client, path("v1", "pods"), {"fieldSelector": "spec.nodeName="})
        if gated := sum({"name": names.GATE} in (pod["spec"].get("schedulingGates") or ()) for pod in unbound):
            message = f"No replica leads, which leaves {counted(gated, 'task pod')} gated."
            return Check(FAILED, message, "Start the controller, or free them:", "moorage release")
        if own := await peek_all(self._client, path("v1", "pods"), {"labelSelector": _LEFT_BEHIND}):
            message = f"No replica leads, which leaves {counted(len(own), 'pod')} of Moorage's keeping room or claims."
            return Check(FAILED, message, "Start the controller, or remove them:", "moorage release")
        if self._installed or deployment:
            return Check(FAILED, "No replica leads, so new runs start without Moorage.", "See why:", look)
        command = take_over_command(Installation("IMAGE", site.namespace, site.tekton_namespace))
        return Check(TODO, "Moorage is not installed.", "Build its image, and install it:", command)

    async def _own_namespace(self) -> Check:
        name = self._site.namespace
        namespace = await self._client.find(path("v1", "namespaces", name=name))
        if namespace is None:
            return Check(SKIPPED, f"{name} does not exist yet.")
        for plural in ("resourcequotas", "limitranges"):
            for found in await self._client.items(path("v1", plural, name)):
                message = (
                    f"{name} has the {found['kind']} {found['metadata']['name']}, which can refuse holds and scouts."
                )
                return Check(WARNING, message, "Remove it. To cap held room, use --max-held-per-namespace.")
        level = (namespace["metadata"].get("labels") or {}).get(ENFORCE)
        is_on_host = (await self._pod_spec()).get("hostNetwork")
        if is_on_host and level in ("baseline", "restricted"):
            command = f"kubectl label namespace {name} {ENFORCE}=privileged --overwrite"
            return Check(FAILED, f"{name} enforces {level} Pod Security, which refuses hostNetwork.", "Run:", command)
        if not is_on_host and level != "restricted":
            command = f"kubectl label namespace {name} {ENFORCE}=restricted --overwrite"
            return Check(WARNING, f"{name} does not enforce restricted Pod Security.", "Label it:", command)
        notes = namespace["metadata"].get("annotations") or {}
        if not NO_DEFAULT_NODE_SELECTOR.items() <= notes.items():
            message = f"{name} is not exempt from a default node selector, which would keep scouts off some nodes."
            empty = " ".join(f"{key}=" for key in NO_DEFAULT_NODE_SELECTOR)
            return Check(WARNING, message, "Exempt it:", f"kubectl annotate namespace {name} {empty} --overwrite")
        admits = "admits the controller on the host's network" if is_on_host else "enforces restricted Pod Security"
        return Check(OK, f"{name} {admits}, and has no quota in the way of holds.")

    async def _pod_spec(self) -> Manifest:
        """Of the controller's pods. Empty where there is no Deployment, or it may not be read."""
        deployment = await peek(self._client, path("apps/v1", "deployments", self._site.namespace, NAME))
        return dict(deployment["spec"]["template"]["spec"]) if deployment else {}

    async def _webhook(self) -> Check:
        if self._site.leadership.gone:
            return Check(SKIPPED, "It needs a controller that leads.")
        if (first := await self._try_webhook()).result is not FAILED:
            return first
        # A leader that has just started may be about to register.
        await asyncio.sleep(SETTLE_SECONDS)
        return await self._try_webhook()

    async def _try_webhook(self) -> Check:
        configuration = await self._client.find(WEBHOOKS)
        if not (configuration and configuration.get("webhooks")):
            remedy = f'{APPLY_AGAIN} Look for "webhooks not registered" in the leader\'s log.'
            return Check(FAILED, f"The MutatingWebhookConfiguration {names.WEBHOOKS} is missing or empty.", remedy)
        selector = Selector.from_label_selector(configuration["webhooks"][0].get("namespaceSelector") or {})
        everywhere = [obj["metadata"] for obj in await self._client.items(path("v1", "namespaces"))]
        chosen = [meta["name"] for meta in everywhere if selector.matches(meta.get("labels") or {})]
        if not chosen:
            return Check(WARNING, f"No namespace matches {selector}, so no run is placed.", "Label one to match.")
        chosen.sort(key=lambda name: (name != self._namespace, name != self._site.namespace))
        if await self._is_called(chosen[:NAMESPACES_TRIED]):
            scope = "all namespaces" if len(chosen) == len(everywhere) else f"the namespaces with {selector}"
            return Check(OK, f"The API server reaches it, for {scope}.")
        message = "The API server gets no answer from it, so pods start without Moorage."
        return Check(FAILED, message, _open_the_way(await self._pod_spec()))

    async def _is_called(self, namespaces: list[str]) -> bool:
        """The webhook fails open, so only its mark on a pod shows that it was called. The pod is a dry run."""
        pod = manifests.pause_pod(self._site.options, Role.PROBE)
        owner = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "name": "doctor", "uid": str(uuid.uuid4())}
        pod["metadata"] |= {"labels": {names.TASK_RUN: "doctor"}, "ownerReferences": [{**owner, "controller": True}]}
        pod["metadata"]["annotations"][names.MODE] = Mode.WORKSPACES.value
        pod["spec"]["volumes"] = [{"name": "work", "persistentVolumeClaim": {"claimName": owner["uid"]}}]
        pod["metadata"]["namespace"] = namespaces[0]
        try:
            admitted = await self._client.create(pod, dry_run=True)
        except ApiError:
            if len(namespaces) == 1:
                raise
            return await self._is_called(namespaces[1:])
        return {"name": names.GATE} in (admitted["spec"].get("schedulingGates") or ())

    async def _sizes(self) -> Check:
        return await check_sizes(self._client, self._namespace, await self._installation(), self._installed)

    async def _holds(self) -> Check:
        if not self._probe:
            return Check(SKIPPED, "The probe is off.")
        client, options = self._client, self._site.options
        if await peek(client, path("v1", "serviceaccounts", options.namespace, "default")) is None:
            options = replace(options, namespace=self._namespace)
        nodes = [
            Node.from_manifest(node) for node in (await client.get(path("v1", "nodes"), {"limit": "100"}))["items"]
        ]
        answers: list[bool | None] = []
        while (node := probe_node(nodes)) and len(answers) < PROBES and answers.count(None) < 2:
            # The scheduler can see the second pod before it sees the nomination, so one refusal proves nothing.
            answers.append(await holds_are_honoured(client, options, node))
            if answers[-1]:
                return Check(OK, f"The scheduler honours them, as a probe on node {node.name} showed.")
        if not answers:
            return Check(WARNING, "Not checked. No node is ready.", "Run this again when there is one.")
        if answers.count(False) > 1:
            message = "The scheduler ignores them. Runs are placed, but other pods can take their room between tasks."
            return Check(WARNING, message, "Keep other pods off the nodes of your runs with a taint.")
        return Check(WARNING, "The scheduler gave the probe no clear answer.", "Check that it runs, and try again.")


def _open_the_way(pod: Manifest) -> str:
    ports = (port for container in pod.get("containers", ()) for port in container.get("ports", ()))
    port = next((each["containerPort"] for each in ports if each.get("name") == "webhook"), WEBHOOK_PORT)
    if pod.get("hostNetwork"):
        return f"Let the control plane reach port {port} of the nodes. The API server's log has the error."
    return (
        f"Let the control plane reach port {port} of the controller's pods, through any firewall or NetworkPolicy. "
        f"On private GKE, add --webhook-port {KUBELET_PORT} (the chart's webhook.port) to the command under Flags. "
        "Where it reaches no pod, as on EKS with an overlay network, add --host-network (hostNetwork). The API "
        "server's log has the error."
    )


def _refusal(error: ApiError) -> str:
    if said := re.search(r'cannot (\w+) resource "(.*?)"(?:.* in the namespace "(.*?)")?', error.message):
        return f"You may not {said[1]} {said[2]}" + (f" in {said[3]}." if said[3] else ".")
    return str(error)
