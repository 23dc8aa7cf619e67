"""What `try` makes of the user's files: objects that one cluster would accept, and each run's prediction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from moorage.cli.links import Links
from moorage.cli.rehearsal import with_use
from moorage.model.errors import InputError, Manifest, ObjectError
from moorage.model.tasks import Mode, Run
from moorage.model.wording import listed
from moorage.offline.assembly.predictions import Assembly, Outcomes, locate
from moorage.offline.files import tekton_settings
from moorage.offline.files.creatable import creatable
from moorage.offline.files.documents import Document, dig
from moorage.offline.files.errors import FileError
from moorage.offline.files.kinds import DEFINITIONS, RUNS
from moorage.offline.files.placeholders import MADE_UP
from moorage.offline.files.reader import identity
from moorage.offline.files.sizes import Learned
from moorage.tekton.catalog import Objects
from moorage.tekton.convert import to_v1

_ONLY_PLANNED = ("NodePool",)


@dataclass
class Inputs:
    objects: list[Manifest] = field(default_factory=list)
    """Everything usable, ready to create in a cluster."""
    runs: list[tuple[Manifest, Run]] = field(default_factory=list)
    """Each PipelineRun of `objects`, with its prediction."""
    mode: Mode | None = None
    """Tekton's `coschedule`, where the files set it."""
    notes: list[str] = field(default_factory=list)
    made_up_workspaces: dict[tuple[str, str], tuple[str, ...]] = field(default_factory=dict)
    """By a run's namespace and name."""
    origins: dict[int, Document] = field(default_factory=dict, repr=False)
    """By the identity of a manifest, the document that it was made from."""

    def locate(self, error: ObjectError) -> InputError:
        """The error with its file and line, if it is about one of `objects`."""
        document = self.origins.get(id(error.obj))
        return locate(error, self.origins, document) if document else error


def read_inputs(paths: Sequence[str], tasks: Sequence[str] = ()) -> Inputs:
    """`paths` are files, folders or `-`, and so are `tasks`. Raises one InputError, with a line for each fault."""
    assembly = Assembly(paths, tasks, one_claim=True)
    outcomes = assembly.predict_all(task_runs=False)
    errors = [*assembly.errors, *_clashes(assembly.documents), *(each.error for each in outcomes.refused)]
    if errors:
        raise InputError("\n".join(dict.fromkeys(map(str, errors))))
    warnings = dict.fromkeys(warning for each in outcomes.predicted for warning in each.warnings)
    inputs = Inputs(mode=tekton_settings.mode_in(assembly.documents), origins=assembly.origins)
    _link(inputs, assembly, outcomes)
    inputs.notes[:0] = [*assembly.notes(outcomes), *warnings]
    return inputs


def _clashes(documents: Sequence[Document]) -> Iterator[FileError]:
    """`plan` can take each run on its own. One cluster holds one object of a name."""
    first: dict[object, Document] = {}
    for document in documents:
        earlier = first.setdefault(identity(document) if document.name and not document.fault else document, document)
        if earlier.obj != document.obj:
            problem = f"it is also at {earlier.where('metadata', 'name')}, and the two differ. Remove or rename one."
            yield document.error(("metadata", "name"), problem)


def _link(inputs: Inputs, assembly: Assembly, outcomes: Outcomes) -> None:
    def add(obj: Manifest) -> Manifest:
        ready = creatable(to_v1(obj) if obj["kind"] in (*DEFINITIONS, *RUNS) else obj)
        inputs.origins[id(ready)] = inputs.origins[id(obj)]
        inputs.objects.append(ready)
        return ready

    def rehearse(run: Manifest, sizes: dict[str, Learned]) -> None:
        record = with_use(run, sizes) if sizes else None
        if record and not any(obj["metadata"] == record["metadata"] for obj in inputs.objects):
            inputs.objects.append(record)

    documents = assembly.documents
    links = Links(Objects(document.obj for document in documents), add)
    for document in documents:
        if document.kind not in (*RUNS, *_ONLY_PLANNED):
            links.add(document.obj)
    for each in outcomes.predicted:
        used = [document.obj for document in each.lookup.taken]
        if MADE_UP in str(dig(each.document.obj, "spec", "pipelineRef")) and not each.run.tasks:
            inputs.notes.append(f"Left out run {each.document.name}, since nothing says which Pipeline it is of.")
            continue
        inputs.runs.append((run := links.add_run(each.document.obj, each.lookup, used), each.run))
        inputs.made_up_workspaces[each.document.namespace, each.document.name] = each.made_up_workspaces
        known = {task.pipeline_task for task in each.run.tasks}
        rehearse(run, {task: size for task, size in assembly.sizes_of(each.document).items() if task in known})
    for document in documents:
        if document.kind == "TaskRun":
            rehearse(links.add_run(document.obj, assembly.lookup_for(document), ()), assembly.sizes_of(document))
    if left_out := sorted({document.kind for document in documents}.intersection(_ONLY_PLANNED)):
        inputs.notes.append(f"The sandbox leaves out each {listed(left_out)}, which only `moorage plan` reads.")
