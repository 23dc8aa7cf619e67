"""Keeps the webhook registered, and its certificate valid. The leader writes, and every replica follows."""

import asyncio
import base64
import logging
import ssl
from collections.abc import Callable
from urllib.parse import urlsplit

from moorage.controller.options import SERVICE, Options
from moorage.controller.webhooks import GATE_PATH, STATUS_NOTES
from moorage.kube.certificates import Authority
from moorage.kube.client import Client
from moorage.kube.decoding import as_manifest
from moorage.kube.paths import collection_of, path, path_of
from moorage.kube.waiting import at_most
from moorage.kube.watch import Watch
from moorage.model import assistant, names
from moorage.model.errors import Manifest, MoorageError

log = logging.getLogger(__name__)

API = "admissionregistration.k8s.io/v1"
TRUST_SPREADS = 2.0
"""Seconds for every API server to see a new bundle, before a certificate that needs it is served."""
CHECK_EVERY = 3600.0
_END_OF_PEM = b"-----END CERTIFICATE-----\n"


def webhooks(options: Options, bundle: bytes) -> list[Manifest]:
    """Spelled with every default, so that what is stored can be compared with it."""
    service = {"namespace": options.namespace, "name": SERVICE, "path": GATE_PATH, "port": 443}
    address = {"url": options.webhook_url.rstrip("/") + GATE_PATH} if options.webhook_url else {"service": service}
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "scope": "Namespaced"}
    wanted = [requirement.to_manifest() for term in options.settings.namespaces.terms for requirement in term]
    gate = {
        "name": "gate.moorage.dev",
        "clientConfig": {**address, "caBundle": base64.b64encode(bundle).decode()},
        "rules": [{**rule, "operations": ["CREATE"], "resources": ["pods"]}],
        "objectSelector": {"matchExpressions": [{"key": names.TASK_RUN, "operator": "Exists"}]},
        "namespaceSelector": {"matchExpressions": wanted} if wanted else {},
        "admissionReviewVersions": ["v1"],
        "failurePolicy": "Ignore",
        "matchPolicy": "Equivalent",
        "reinvocationPolicy": "Never",
        "sideEffects": "None",
        "timeoutSeconds": 3,
    }
    label = {"key": assistant.COMPONENT, "operator": "In", "values": [assistant.NAME]}
    assistants = {**gate, "name": names.ASSISTANTS_HOOK, "objectSelector": {"matchExpressions": [label]}}
    runs = {"apiGroups": ["tekton.dev"], "apiVersions": ["*"], "resources": ["taskruns", "customruns", "pipelineruns"]}
    has_status = " || ".join(f"'{key}' in object.metadata.annotations" for key in STATUS_NOTES)
    parts = {
        **gate,
        "name": "parts.moorage.dev",
        "rules": [{**rule, "operations": ["CREATE"], **runs}],
        "objectSelector": {"matchExpressions": [{"key": names.PIPELINE_RUN, "operator": "Exists"}]},
        "matchConditions": [{"name": "waited", "expression": f"has(object.metadata.annotations) && ({has_status})"}],
    }
    return [gate, assistants, parts] if options.settings.take_over else [gate, parts]


class Registration:
    """One authority is shared in a Secret. Each replica makes its own key, which is never stored."""

    def __init__(self, client: Client, options: Options) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.certified = asyncio.Event()
        self._client, self._options = client, options
        self._to_serve, self._to_write = asyncio.Event(), asyncio.Event()
        self._secrets = self._watch(path("v1", "secrets", options.namespace), names.CERTIFICATE_SECRET)
        self._configurations = self._watch(path(API, "mutatingwebhookconfigurations"), names.WEBHOOKS)
        self.watches = [self._secrets, self._configurations]

    def _watch(self, where: str, name: str) -> Watch[Manifest]:
        def changed(old: Manifest | None, new: Manifest | None) -> None:
            self._to_serve.set()
            self._to_write.set()

        return Watch(self._client, where, as_manifest, changed, {"fieldSelector": f"metadata.name={name}"})

    async def follow(self) -> None:
        """Serves a certificate of the shared authority, once the API server trusts that authority."""
        options, serving = self._options, b""
        service = f"{SERVICE}.{options.namespace}.svc"
        hosts = [urlsplit(options.webhook_url).hostname or service] if options.webhook_url else [service]
        while True:
            self._to_serve.clear()
            authority = self._authority()
            if authority and authority.certificate_pem != serving:
                if serving and authority.certificate_pem in self._bundle():
                    await asyncio.sleep(TRUST_SPREADS)
                if not serving or authority.certificate_pem in self._bundle():
                    authority.serve(self.tls, hosts)
                    serving = authority.certificate_pem
                    self.certified.set()
                    log.info("serving a new certificate")
            await self._to_serve.wait()

    async def maintain(self, serving: asyncio.Event, may_write: Callable[[], bool]) -> None:
        while True:
            self._to_write.clear()
            pause = CHECK_EVERY
            try:
                if may_write() and (authority := await self._renewed_authority()):
                    await serving.wait()
                    if may_write():
                        await self._register(authority)
            except MoorageError as error:
                log.warning("webhooks not registered", extra={"error": str(error)})
                pause = 1
            await at_most(pause, self._to_write)
            # Should another controller keep changing the configuration back, this keeps the quarrel slow.
            await asyncio.sleep(0.5)

    def _authority(self) -> Authority | None:
        for secret in self._secrets.items.values():
            data = secret.get("data") or {}
            return Authority.load(*(base64.b64decode(data.get(key, "")) for key in ("ca.crt", "ca.key")))
        return None

    def _bundle(self) -> bytes:
        for configuration in self._configurations.items.values():
            for hook in configuration.get("webhooks") or ():
                return base64.b64decode(hook["clientConfig"].get("caBundle", ""))
        return b""

    async def _renewed_authority(self) -> Authority | None:
        authority = self._authority()
        if authority is None or authority.due:
            authority = Authority.create()
            pair = {"ca.crt": authority.certificate_pem, "ca.key": authority.key_pem}
            meta = {"name": names.CERTIFICATE_SECRET, "namespace": self._options.namespace}
            data = {key: base64.b64encode(pem).decode() for key, pem in pair.items()}
            await self._store(self._secrets, {"apiVersion": "v1", "kind": "Secret", "metadata": meta, "data": data})
            log.info("certificate authority renewed")
        return self._authority()

    async def _register(self, authority: Authority) -> None:
        # The previous authority stays trusted, for replicas that have not switched yet.
        current = authority.certificate_pem
        trusted = [pem + _END_OF_PEM for pem in self._bundle().split(_END_OF_PEM) if pem.strip()]
        wanted = webhooks(self._options, b"".join([current, *(pem for pem in trusted if pem != current)][:2]))
        stored = next(iter(self._configurations.items.values()), {}).get("webhooks") or []
        if list(map(_ours, stored)) != list(map(_ours, wanted)):
            head = {"apiVersion": API, "kind": "MutatingWebhookConfiguration", "metadata": {"name": names.WEBHOOKS}}
            await self._store(self._configurations, {**head, "webhooks": wanted})
            log.info("webhooks registered")

    async def _store(self, watch: Watch[Manifest], obj: Manifest) -> None:
        if old := next(iter(watch.items.values()), None):
            watch.wrote(await self._client.send("PUT", path_of(obj), {**obj, "metadata": old["metadata"]}))
        else:
            watch.wrote(await self._client.send("POST", collection_of(obj), obj))


def _ours(hook: Manifest) -> Manifest:
    """Without what AKS adds to every webhook's selector, to keep it away from its own namespaces."""
    added = ("control-plane", "kubernetes.azure.com/managedby")
    expressions = hook.get("namespaceSelector", {}).get("matchExpressions") or ()
    return {**hook, "namespaceSelector": [e for e in expressions if e["key"] not in added]}
