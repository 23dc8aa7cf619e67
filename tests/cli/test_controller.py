import subprocess
import sys

import pytest

from moorage.cli import values
from moorage.model.selectors import Requirement


def test_flag_values_are_spelled_as_in_kubernetes():
    assert values.duration("--x", "1h30m") == 5400
    assert values.address("--x", "[::1]:9443") == ("::1", 9443)
    assert values.amounts("--x", "cpu=500m, memory=1Ki") == {"cpu": 500, "memory": 1024000}
    assert set(values.label_selector("--x", "a.io/b=c,d notin (e, f),!g").terms[0]) == {
        Requirement("a.io/b", "In", ("c",)),
        Requirement("d", "NotIn", ("e", "f")),
        Requirement("g", "DoesNotExist"),
    }


@pytest.mark.parametrize(
    ("flag", "remedy"),
    [
        ("--idle-hold=10", "30s, 10m"),
        ("--listen=9443", "127.0.0.1:9443"),
        ("--max-held-per-namespace=memory=20GB", "20Gi"),
        ("--namespace-selector=a=b,a=c", "contradicts itself"),
        ("--namespace-selector=a in b", "team=ci"),
        ("--webhook-url=http://127.0.0.1:1", "https://"),
        ("--lease-duration=0", "1s or more"),
        ("--coschedule=workspaces", "Pass --kubeconfig"),
    ],
)
def test_bad_flag_or_no_kubeconfig_is_one_line_with_the_remedy(flag, remedy, tmp_path):
    command = [sys.executable, "-m", "moorage", "controller", f"--kubeconfig={tmp_path}/none", flag]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)

    assert done.returncode == 2 and done.stderr.count("\n") == 1 and remedy in done.stderr
