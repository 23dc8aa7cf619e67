"""Pod statuses as a kubelet writes them."""

from collections.abc import Mapping

from moorage.model.errors import Manifest
from moorage.model.quantity import format_quantity
from moorage.sandbox.chores import timestamp


def pod_status(
    pod: Manifest, started_at: str, exits: Mapping[str, int], messages: Mapping[str, str], sandbox_up: bool = True
) -> Manifest:
    """`exits` has the exit code of each container that has ended. The phase is final once the pod's sandbox is down."""
    now, spec = timestamp(), pod["spec"]

    def container(which: Manifest, code: int | None) -> Manifest:
        state: Manifest = {"running": {"startedAt": started_at}}
        if code is not None:
            ended = {"exitCode": code, "reason": "Error" if code else "Completed", "startedAt": started_at}
            state = {"terminated": {**ended, "finishedAt": now, "message": messages.get(which["name"], "")}}
        return {
            "name": which["name"],
            "image": which["image"],
            "imageID": f"sandbox://{which['image']}",
            "containerID": f"sandbox://{pod['metadata']['uid']}/{which['name']}",
            "restartCount": 0,
            "started": code is None,
            "ready": code is None,
            "state": state,
        }

    ready = sandbox_up and not exits
    flags = {"PodReadyToStartContainers": sandbox_up, "Initialized": True, "ContainersReady": ready, "Ready": ready}
    return {
        "phase": "Running" if sandbox_up else "Failed" if any(exits.values()) else "Succeeded",
        "startTime": started_at,
        "conditions": [{"type": kind, "status": str(flag), "lastTransitionTime": now} for kind, flag in flags.items()],
        "initContainerStatuses": [
            container(c, None if sandbox_up and c.get("restartPolicy") == "Always" else 0)
            for c in spec.get("initContainers") or ()
        ],
        "containerStatuses": [container(c, exits.get(c["name"])) for c in spec["containers"]],
    }


def rejected(reason: str, message: str) -> Manifest:
    return {"phase": "Failed", "reason": reason, "message": f"Pod was rejected: {message}"}


def shut_down(final: Manifest) -> Manifest:
    """`final` with what a kubelet adds when it ends the pod because its machine is going down."""
    return _ended_by_its_kubelet(final, "Terminated", "Pod was terminated in response to imminent node shutdown.")


def _ended_by_its_kubelet(final: Manifest, reason: str, message: str) -> Manifest:
    disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "TerminationByKubelet", "message": message}
    conditions = [*final.get("conditions", ()), disrupted]
    return final | {"phase": "Failed", "reason": reason, "message": message, "conditions": conditions}


def evicted(final: Manifest, used: int, requested: int) -> Manifest:
    """`final` with what a kubelet adds when it evicts the pod for memory."""
    container = f"Container {final['containerStatuses'][0]['name']} was using {used // 1000 // 1024}Ki"
    over = f"request is {format_quantity(requested)}, has larger consumption of memory"
    message = f"The node was low on resource: memory. {container}, {over}."
    return _ended_by_its_kubelet(final, "Evicted", message)


def killed_at_its_limit(final: Manifest) -> Manifest:
    first, *others = final["containerStatuses"]
    state = {"terminated": first["state"]["terminated"] | {"reason": "OOMKilled"}}
    return final | {"containerStatuses": [first | {"state": state}, *others]}


def orphaned() -> Manifest:
    """What the pod garbage collector writes before it deletes a pod whose node is gone."""
    disrupted = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC"}
    return {"phase": "Failed", "conditions": [{**disrupted, "message": "PodGC: node no longer exists"}]}
