"""A real Kubernetes control plane on loopback: etcd, API server, scheduler and controller manager."""

import asyncio
import contextlib
import ipaddress
import json
import platform
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.kube.client import Client, KubeError
from moorage.kube.config import Connection
from moorage.kube.paths import path
from moorage.model.errors import MoorageError
from moorage.sandbox.processes import Process, Workshop, free_port

START_SECONDS = 120
TOLERATION_SECONDS = 5
"""How long a pod stays on a node that is not ready. In a real cluster it is five minutes."""
LEASES = "coordination.k8s.io/v1"
SCHEDULER_LEASE = path(LEASES, "leases", "kube-system", "kube-scheduler")
DEFINITIONS = path("apiextensions.k8s.io/v1", "customresourcedefinitions")
CONTROLLERS = (
    "clusterrole-aggregation", "disruption", "ephemeral-volume", "garbagecollector", "namespace", "nodelifecycle",
    "persistentvolume-binder", "podgc", "pv-protection", "pvc-protection", "resourcequota", "serviceaccount",
    "statefulset", "taint-eviction-controller",
)  # fmt: skip


class ControlPlane:
    """`async with ControlPlane.start(binaries) as plane`. `client` and `kubeconfig` are the administrator's."""

    client: Client
    version: str

    def __init__(self, binaries: Path, shop: Workshop, scheduler_lease: bool) -> None:
        self.shop = shop
        self.other_schedulers: dict[str, Process] = {}
        self.has_had_an_outage = False
        self._binaries = binaries
        self._scheduler_lease = scheduler_lease
        self._port = free_port()
        self._token = secrets.token_urlsafe()
        self._servers: dict[str, Process] = {}
        _write_certificate(shop.folder)
        self.kubeconfig = self._write_kubeconfig("admin", self._token)

    @classmethod
    @contextlib.asynccontextmanager
    async def start(
        cls,
        binaries: Path,
        *,
        scheduler_lease: bool = True,
        prepare: Callable[["ControlPlane"], Awaitable[None]] | None = None,
    ) -> AsyncIterator["ControlPlane"]:
        """`prepare` is for installing CRDs: the garbage collector takes 30 s to notice those that come after it."""
        with Workshop() as shop:
            plane = cls(binaries, shop, scheduler_lease)
            plane._start_api_server()
            async with Client(Connection.load(plane.kubeconfig), timeout=30) as plane.client:
                await plane._until_serving()
                plane._start_scheduler()
                if prepare:
                    await prepare(plane)
                    await plane.settle_definitions()
                plane._start_controller_manager()
                await plane.wait_for(
                    "the controller manager", plane._has(path("v1", "serviceaccounts", "default", "default"))
                )
                await plane._until_scheduling(other_than="")
                keeper = asyncio.create_task(plane._keep_scheduler())
                try:
                    yield plane
                finally:
                    keeper.cancel()

    @property
    def scheduler(self) -> Process:
        return self._servers["kube-scheduler"]

    async def restart_scheduler(self, *, kill: bool = False) -> None:
        """Returns once the new one leads. One that is killed leaves its Lease to run out first."""
        scheduler, leader = self.scheduler, await self._leader()
        if not kill:
            await scheduler.stop(patience=5)
        scheduler.kill()
        scheduler.start()
        await self._until_scheduling(other_than=leader)

    async def add_scheduler(self, name: str) -> None:
        """Starts one more kube-scheduler, for the pods with this `schedulerName`, and returns once it leads."""
        # The Lease only tells when it has read the cluster. It has no rival, and so need hardly be renewed.
        lease = f"sandbox-scheduler-{secrets.token_hex(4)}"
        times = {"leaseDuration": "48h", "renewDeadline": "24h", "retryPeriod": "1h"}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(self.kubeconfig), "qps": 500, "burst": 1000},
            "leaderElection": {"leaderElect": True, "resourceNamespace": "kube-system", "resourceName": lease, **times},
            "profiles": [{"schedulerName": name}],
        }
        file = self.shop.folder / f"{lease}.json"
        file.write_text(json.dumps(config))
        argv: list[str | Path] = [self._binaries / "kube-scheduler", f"--config={file}", "--secure-port=0"]
        self.other_schedulers[name] = self.shop.spawn("other-scheduler", argv)
        await self.wait_for(f"the scheduler {name}", self._has(path(LEASES, "leases", "kube-system", lease)))

    def stop_other_schedulers(self) -> None:
        while self.other_schedulers:
            self.other_schedulers.popitem()[1].kill()

    async def restart_api_server(self, *, down: float = 0) -> None:
        """Kills it, waits `down` seconds, and returns once it serves again on the same port."""
        self.has_had_an_outage = True
        self._servers["kube-apiserver"].kill()
        await asyncio.sleep(down)
        self._servers["kube-apiserver"].start()
        await self._until_serving()

    async def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with only the rights of a service account, which must exist."""
        account = path("v1", "serviceaccounts", namespace, service_account)
        answer = await self.client.send("POST", f"{account}/token", {"spec": {"expirationSeconds": 86400}})
        return self._write_kubeconfig(
            f"{namespace}.{service_account}", json.loads(answer)["status"]["token"], namespace
        )

    async def settle_definitions(self) -> None:
        """Waits until every CRD is established, and dates that back.

        For five seconds after it, the API server delays each creation by two, for the sake of peers that it lacks here.
        """

        async def settled() -> bool:
            for definition in await self.client.items(DEFINITIONS):
                conditions = definition["status"].get("conditions") or ()
                if not any(c["type"] == "Established" and c["status"] == "True" for c in conditions):
                    return False
                earlier = [{**condition, "lastTransitionTime": "2020-01-01T00:00:00Z"} for condition in conditions]
                where = f"{DEFINITIONS}/{definition['metadata']['name']}/status"
                await self.client.patch(where, {"status": {"conditions": earlier}})
            return True

        await self.wait_for("the custom resources", settled)

    def check(self) -> None:
        """Raises if a server has died."""
        for server in (*self._servers.values(), *self.other_schedulers.values()):
            if not (server.name == "kube-scheduler" and _lost_lease(server)):
                server.check()

    async def wait_for(self, what: str, ready: Callable[[], Awaitable[object]], *watched: Process) -> None:
        """Waits for something to start. A refusal from the API server means not yet."""
        deadline, cause = time.monotonic() + START_SECONDS, ""
        while time.monotonic() < deadline:
            self.check()
            for process in watched:
                process.check()
            try:
                if await ready():
                    return
            except KubeError as error:
                cause = f" {error}"
            await asyncio.sleep(0.05)
        raise MoorageError(
            f"The sandbox waited {START_SECONDS} s for {what} to start.{cause} Try again when the machine is less busy."
        )

    def _has(self, where: str) -> Callable[[], Awaitable[object]]:
        return lambda: self.client.find(where)

    async def _until_serving(self) -> None:
        await self.wait_for("the API server", lambda: self.client.send("GET", "/readyz"))
        await self.wait_for("the API server", self._has(path("v1", "namespaces", name="default")))
        self.version = (await self.client.get("/version"))["gitVersion"].removeprefix("v").partition("-")[0]

    async def _leader(self) -> str:
        lease = await self.client.find(SCHEDULER_LEASE)
        return str(lease["spec"].get("holderIdentity") or "") if lease else ""

    async def _until_scheduling(self, other_than: str) -> None:
        async def leads() -> bool:
            return await self._leader() not in ("", other_than)

        if self._scheduler_lease:
            await self.wait_for("the scheduler", leads)

    async def _keep_scheduler(self) -> None:
        """A scheduler exits when it cannot renew its Lease, and counts on being started again."""
        scheduler = self.scheduler
        while True:
            await asyncio.sleep(0.25)
            if _lost_lease(scheduler):
                scheduler.start()

    def _serve(self, program: str, flags: dict[str, object], env: dict[str, str] | None = None) -> None:
        argv = [str(self._binaries / program), *(f"--{flag}={value}" for flag, value in flags.items())]
        # Collecting garbage less often shortens the start, for some more memory.
        self._servers[program] = self.shop.spawn(program, argv, {"GOGC": "200", **(env or {})})

    def _start_api_server(self) -> None:
        folder, etcd = self.shop.folder, f"http://127.0.0.1:{free_port()}"
        (folder / "tokens.csv").write_text(f"{self._token},admin,admin,system:masters\n")
        etcd_flags: dict[str, object] = {
            "data-dir": folder / "etcd",
            "listen-client-urls": etcd,
            "advertise-client-urls": etcd,
            "listen-peer-urls": f"http://127.0.0.1:{free_port()}",
            "unsafe-no-fsync": "true",
            # A lone member still waits for an election timeout before it leads.
            "heartbeat-interval": 20,
            "election-timeout": 100,
        }
        arm = platform.machine() in ("arm64", "aarch64")
        self._serve("etcd", etcd_flags, {"ETCD_UNSUPPORTED_ARCH": "arm64"} if arm else None)
        flags: dict[str, object] = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self._port,
            "endpoint-reconciler-type": "none",
            "tls-cert-file": folder / "tls.crt",
            "tls-private-key-file": folder / "tls.key",
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "service-account-issuer": "https://kubernetes.default.svc",
            "service-account-key-file": folder / "tls.key",
            "service-account-signing-key-file": folder / "tls.key",
            "service-cluster-ip-range": "10.96.0.0/24",
            "allow-privileged": "true",
            "profiling": "false",
            # Simulated nodes are ready from the start.
            "disable-admission-plugins": "TaintNodesByCondition",
            # Off in plain Kubernetes, but it does nothing until a namespace is annotated with a selector.
            "enable-admission-plugins": "PodNodeSelector",
            "default-not-ready-toleration-seconds": TOLERATION_SECONDS,
            "default-unreachable-toleration-seconds": TOLERATION_SECONDS,
        }
        self._serve("kube-apiserver", flags)

    def _client_flags(self) -> dict[str, object]:
        return {"kubeconfig": self.kubeconfig, "secure-port": 0, "kube-api-qps": 500, "kube-api-burst": 1000}

    def _start_scheduler(self) -> None:
        lease = {
            "leader-elect": str(self._scheduler_lease).lower(),
            "leader-elect-lease-duration": "6s",
            "leader-elect-renew-deadline": "5s",
            "leader-elect-retry-period": "1s",
        }
        self._serve("kube-scheduler", {**self._client_flags(), **lease})

    def _start_controller_manager(self) -> None:
        flags = {
            "leader-elect": "false",
            "controllers": ",".join(CONTROLLERS),
            "pvclaimbinder-sync-period": "2s",
            # Simulated nodes send no heartbeats: each is ready until it is told otherwise.
            "node-monitor-grace-period": "8760h",
            "node-monitor-period": "1s",
            "node-eviction-rate": "100",
        }
        self._serve("kube-controller-manager", {**self._client_flags(), **flags})

    def _write_kubeconfig(self, user: str, token: str, namespace: str = "default") -> Path:
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self.shop.folder / "tls.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": user, "namespace": namespace}}],
        }
        file = self.shop.folder / f"{user}.kubeconfig"
        file.write_text(json.dumps(config))
        return file


def _lost_lease(scheduler: Process) -> bool:
    return scheduler.crashed and "Leaderelection lost" in scheduler.log(50)


def _write_certificate(folder: Path) -> None:
    """One self-signed certificate for the API server. Its key also signs the service accounts' tokens."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "moorage-sandbox")])
    addresses = [x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=30))
        .add_extension(x509.SubjectAlternativeName(addresses), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / "tls.crt").write_bytes(certificate.public_bytes(pem))
    (folder / "tls.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    )
