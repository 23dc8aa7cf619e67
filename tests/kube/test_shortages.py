"""What a pod's status says of the memory that it lacked."""

import json

import pytest

from moorage.kube.pods import decode_pod
from moorage.model.sizes import Death, Shortage

LOW = "The node was low on resource: memory. Threshold quantity: 100Mi, available: 51200Ki. "


def task_pod(limits=(None,), **status):
    owner = {"apiVersion": "tekton.dev/v1", "kind": "TaskRun", "uid": "run", "controller": True}
    names = ("step-fetch", "step-build", "sidecar-db")
    containers = [
        {"name": name, "resources": {"limits": {"memory": limit}} if limit else {}}
        for name, limit in zip(names, limits, strict=False)
    ]
    pod = {"metadata": {"ownerReferences": [owner]}, "spec": {"containers": containers}, "status": status}
    return decode_pod("moorage-system", json.dumps(pod).encode())[1]


@pytest.mark.parametrize(
    ("message", "shortage"),
    [
        (LOW + "Container step-build was using 6291456Ki, request is 0, has larger consumption of memory. ", 6144),
        (LOW + "Container step-a was using 2Gi, request is 1Gi, has... Container sidecar-b was using 512Mi, ", 2560),
        (LOW, 0),
        ("The node was low on resource: ephemeral-storage. Container step-build was using 9Gi, request is 0", None),
        ("Pod was rejected: The node had condition: [MemoryPressure]. ", None),
    ],
)
def test_only_an_eviction_for_memory_is_a_shortage(message, shortage):
    found = task_pod(phase="Failed", reason="Evicted", message=message).shortage

    assert found == (None if shortage is None else Shortage(Death.EVICTED, shortage))


def test_step_that_was_killed_had_its_own_limit():
    killed = {"name": "step-build", "state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}

    assert task_pod(("8Gi", "2Gi"), containerStatuses=[killed]).shortage == Shortage(Death.KILLED, 2048)


def test_limit_is_that_of_the_largest_step_beside_the_sidecars_and_only_if_all_have_one():
    assert task_pod(("1Gi", "4Gi", "512Mi")).memory_limit == 4608
    assert task_pod(("1Gi", None, "512Mi")).memory_limit == 0
