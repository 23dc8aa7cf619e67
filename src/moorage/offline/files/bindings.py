"""What a Pipeline that has no run is given for its workspaces."""

import json
from collections import Counter
from collections.abc import Iterable

from moorage.model.errors import Manifest
from moorage.offline.files.documents import Document, dig, maps_in

_CLAIM_SPEC = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
_NEW_CLAIM: Manifest = {"volumeClaimTemplate": {"spec": _CLAIM_SPEC}}
_CLAIMS = {"volumeClaimTemplate", "persistentVolumeClaim"}


class Bindings:
    def __init__(self, runs: Iterable[Document], *, one_claim: bool) -> None:
        """With `one_claim`, no claim is made up beside another, since Tekton's assistant refuses a task with two."""
        self._one_claim = one_claim
        self._seen: dict[str, Counter[str]] = {}
        for binding in (each for run in runs for each in maps_in(dig(run.obj, "spec", "workspaces"))):
            self._seen.setdefault(str(binding.get("name")), Counter())[json.dumps(binding)] += 1

    def of(self, pipeline: Document) -> tuple[list[Manifest], tuple[str, ...]]:
        """For each required workspace, what the files' runs most often bind to that name. With the names of those that
        no run binds, or where runs differ in whether it is a claim."""
        spec = pipeline.obj.get("spec")
        required = [str(w.get("name")) for w in maps_in(dig(spec, "workspaces")) if not w.get("optional")]
        seen = {name: self._seen.get(name, Counter()).most_common() for name in required}
        given = {name: [json.loads(text) for text, _ in seen[name]] for name in required}
        unbound = [name for name in required if not given[name]]
        made_up = dict.fromkeys(unbound, _NEW_CLAIM)
        if self._one_claim:
            tasks = (*maps_in(dig(spec, "tasks")), *maps_in(dig(spec, "finally")))
            mounts = (each for task in tasks for each in maps_in(task.get("workspaces")))
            uses = Counter(str(each.get("workspace") or each.get("name")) for each in mounts)
            has_one = any(_is_claim(each[0]) for each in given.values() if each)
            for name in sorted(unbound, key=lambda name: -uses[name])[not has_one :]:
                made_up[name] = {"emptyDir": {}}
        bindings = [given[name][0] if given[name] else {"name": name, **made_up[name]} for name in required]
        return bindings, tuple(name for name in required if len(set(map(_is_claim, given[name]))) != 1)


def _is_claim(binding: Manifest) -> bool:
    return not _CLAIMS.isdisjoint(binding)
