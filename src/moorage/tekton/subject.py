"""Which runs are runs of the same thing, and so share what was learned. Branches and commits make no difference."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct, field

from moorage.model.sizes import Subject

LONGEST = 200
_REPOSITORY_PARAM = re.compile(r"(?i).*(git|repo|source|src|clone|scm).*|ur[il]")
_ADDRESS = re.compile(r"(?:(?:https?|ssh|git)://(?:[^/]*@)?|[\w.-]+@)([^?#\s]+)")
_COMMIT = re.compile(r"-(?=[a-f]*\d)[0-9a-f]{7,}(?=-|$)")
_SERIAL = re.compile(r"(-(\d+|(?=[a-z]*\d)[a-z0-9]{5,}))+$")


class Labels(Struct, frozen=True, gc=False):
    """Those of Pipelines-as-Code and of Konflux."""

    repository: str = field(name="pipelinesascode.tekton.dev/repository", default="")
    original_name: str = field(name="pipelinesascode.tekton.dev/original-prname", default="")
    component: str = field(name="appstudio.openshift.io/component", default="")
    application: str = field(name="appstudio.openshift.io/application", default="")
    scenario: str = field(name="test.appstudio.openshift.io/scenario", default="")


def subject_of(
    key: str, labels: Labels, name: str, generate_name: str, reference: bytes, params: bytes, is_task: bool
) -> Subject:
    """`key` is the annotation that overrides the rest. `reference` and `params` are JSON from the run's spec."""
    if key.strip():
        return Subject(key.strip()[:LONGEST], "", is_task)
    referred, origin = _referred(reference)
    if own_name := labels.original_name or labels.scenario:
        pipeline, origin = own_name, ""
    else:
        pipeline = referred or _COMMIT.sub("", generate_name).strip("-.") or _SERIAL.sub("", _COMMIT.sub("", name))
    owner = labels.component or labels.repository or labels.application or _repository(params)
    return Subject((pipeline or name)[:LONGEST], " ".join(filter(None, (owner, origin)))[:LONGEST], is_task)


@lru_cache(maxsize=1024)
def _referred(reference: bytes) -> tuple[str, str]:
    """The name of the Pipeline or Task, and where a resolver gets it from."""
    read = msgspec.json.decode(reference)
    read = read if isinstance(read, dict) else {}
    values = _texts(read.get("params"))
    # git has `pathInRepo`, http only `url`, and the others `name`.
    path = values.get("pathInRepo", "") or ("" if "name" in values else _without_login(values.get("url", "")))
    folder, _, file = path.rpartition("/")
    name = str(read.get("name") or "") or values.get("name") or re.sub(r"\.(ya?ml|json)$", "", file)
    if "pathInRepo" in values:
        repository = _without_login(values.get("url", "")) or f"{values.get('org', '')}/{values.get('repo', '')}"
        return name, f"{repository}/{folder}".strip("/")
    # The folder of an http address often has a branch or a commit in it, and a bundle has a tag or a digest.
    return name, "/".join(folder.split("/")[:3]) or re.sub(r"(:[^/]*)?(@.*)?$", "", values.get("bundle", ""), count=1)


def _repository(params: bytes) -> str:
    """The address in a parameter such as `git-url`, by which most pipelines are told what to build."""
    values = _texts(msgspec.json.decode(params))
    named = (values[name] for name in sorted(values) if _REPOSITORY_PARAM.fullmatch(name[:LONGEST]))
    addresses = [address for address in map(_without_login, named) if address]
    # A commit's or a pull request's address lies below its repository's.
    return min(addresses, key=len, default="")


def _texts(params: Any) -> Mapping[str, str]:
    """Whatever is malformed is left out, since the run must be placed all the same."""
    entries = (each for each in (params if isinstance(params, list) else ()) if isinstance(each, dict))
    return {str(each.get("name")): each["value"] for each in entries if isinstance(each.get("value"), str)}


def _without_login(address: str) -> str:
    """The host and the path, alike for ssh and https. A token in the rest must not be stored."""
    found = _ADDRESS.match(address.strip()[:2048])
    return found[1].replace(":", "/").rstrip("/").removesuffix(".git").lower() if found else ""
