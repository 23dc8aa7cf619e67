"""What can be checked of the Dockerfile with no container engine."""

import re
import tomllib

from tests.controller.install.tools import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text()


def test_build_has_every_file_that_the_package_is_made_of():
    copied = {name for line in re.findall(r"^COPY (?!--from)(.*) \S+$", DOCKERFILE, re.M) for name in line.split()}
    let_in = set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    linked = {file.resolve().relative_to(ROOT.resolve()).parts[0] for file in (ROOT / "src").rglob("*")}

    assert copied == let_in == {"pyproject.toml", "uv.lock", project["readme"], *project["license-files"], *linked}


def test_user_is_a_number_that_is_not_root():
    assert int(re.findall(r"^USER (\d+)", DOCKERFILE, re.M)[-1]) > 0
