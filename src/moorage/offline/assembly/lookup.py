"""Finds what each reference of one run stands for, as the tools that apply the run would find it."""

from collections.abc import Collection, Sequence

from moorage.model.wording import listed
from moorage.offline.assembly.as_code import Entry, entries_of, is_as_code, repository_of
from moorage.offline.assembly.definitions import Definitions
from moorage.offline.assembly.nearest import nearest, places
from moorage.offline.assembly.shelf import Choice, Shelf
from moorage.offline.files.documents import Document
from moorage.offline.files.placeholders import MADE_UP
from moorage.offline.remote.request import RESOLVERS, FetchError, Request, without_credentials
from moorage.tekton.resolve import Supply, names_of, strings_of
from moorage.tekton.schema import Ref

AS_CODE = "Pipelines-as-Code"
KONFLUX_PIN = "taskRef.version is not Tekton's, which refuses it. It is read as Konflux's build reads it."


class Lookup:
    """A `Supplier` that remembers what it gave. `origins` gets the document of each manifest, by its identity."""

    def __init__(
        self, definitions: Definitions, run: Document, origins: dict[int, Document], withheld: Collection[Document] = ()
    ) -> None:
        """Where a definition of `withheld` would be a guess, the reference is left unknown."""
        self._definitions = definitions
        self._run = run
        self._origins = origins
        self._withheld = withheld
        self._as_code = is_as_code(run)
        self._inlining = self._as_code and run.kind == "PipelineRun"
        self._entries = entries_of(run)
        self._fetched_from: dict[Document, str] = {}
        self._supplies: dict[tuple[str, str, str], Supply] = {}
        self.taken: dict[Document, None] = {}
        self.stood_in: dict[Document, None] = {}
        """What was taken from the files in place of what a resolver would fetch."""
        self.warnings: dict[str, None] = {}
        self.guesses: list[Document] = []
        """What was given although another may be meant, in that order."""
        self.fetchable = False
        """Whether something is unknown that `--resolve` could fetch."""

    def __call__(self, kind: str, ref: Ref, resolver: str) -> Supply:
        key = kind, repr(ref), resolver
        if key not in self._supplies:
            self._supplies[key] = self._supply(kind, ref, resolver)
        return self._supplies[key]

    def _supply(self, kind: str, ref: Ref, resolver: str) -> Supply:
        by_name = not (resolver or ref.version)
        document, doubt, warning, guess = self._find(kind, ref, resolver)
        if document and guess:
            if document in self._withheld:
                untold = f"Which {kind} {document.name} is meant cannot be told"
                return Supply(None, f"{untold}, and the one in {document.source.name} does not seem to suit this run.")
            self.guesses.append(document)
        if document is None:
            name = next(iter(names_of(ref)), "")
            made_up = f"Which {kind} runs depends on a value that is not given." if MADE_UP in name else ""
            return Supply(None, doubt or made_up)
        if document.fault:
            raise document.fault
        inlined = by_name and self._inlining and kind != "StepAction"
        if inlined or not by_name:
            document = self._definitions.decoded(document, AS_CODE if inlined else "The resolver")
        if kind == "Pipeline":
            # Pipelines-as-Code never sees into a Pipeline that a resolver fetches.
            self._inlining = inlined
        self._origins[id(document.obj)] = document
        self.taken[document] = None
        self.warnings.update(dict.fromkeys(filter(None, (warning, *document.warnings))))
        return Supply(document.obj, doubt, inlined)

    def _find(self, kind: str, ref: Ref, resolver: str) -> Choice:
        definitions, params = self._definitions, strings_of(ref)
        if resolver == "cluster":
            namespace = params.get("namespace") or self._run.namespace
            return self._applied(kind, ref, namespace, params.get("name", ""))
        if resolver:
            return self._remote(kind, ref, resolver, [definitions.library, definitions.loose])
        if ref.version:
            self.warnings[KONFLUX_PIN] = None
            choice = _first([definitions.loose, definitions.library], kind, ref, "")
            absent = f"{kind} {ref.name} comes from a bundle of version {ref.version}. Supply it with --tasks DIR."
            return choice if any(choice) else Choice(None, absent)
        choice = self._by_name(kind, ref)
        if kind == "Pipeline" and choice.document:
            self._entries += entries_of(choice.document, self._fetched_from.get(choice.document, ""))
        return choice

    def _by_name(self, kind: str, ref: Ref) -> Choice:
        """What an annotation names comes before what is in `.tekton`."""
        unread = []
        for entry in self._entries:
            if entry.kind == kind:
                choice = self._annotated(entry)
                names = [choice.document.name] if choice.document else names_of(entry.as_ref)
                if ref.name in names:
                    return choice
                if choice.document is None and (entry.is_file or entry.as_ref.resolver == "http"):
                    unread.append(choice.doubt)
        choice = self._applied(kind, ref, self._run.namespace, ref.name)
        # What a file or a URL holds can have any name.
        return (
            Choice(None, f"{kind} {ref.name} may be in what an annotation names. {unread[0]}")
            if unread and not any(choice)
            else choice
        )

    def _annotated(self, entry: Entry) -> Choice:
        definitions, ref = self._definitions, entry.as_ref
        if entry.is_file and (document := definitions.in_repository(entry, repository_of(self._run))):
            return Choice(document)
        choice = self._remote(entry.kind, ref, ref.resolver, [definitions.library, definitions.outside_tekton_folder])
        if choice.document:
            self._fetched_from[choice.document] = entry.location
        if any(choice):
            return choice
        if entry.is_file:
            return Choice(None, f"{entry.location} is not in this checkout. Add it, or pass --tasks DIR.")
        where = without_credentials(entry.location) if ref.resolver == "http" else f"{entry.location} from a hub"
        return Choice(None, f"{AS_CODE} fetches {entry.kind} {where}. Supply it with --tasks DIR.")

    def _applied(self, kind: str, ref: Ref, namespace: str, name: str) -> Choice:
        """The object of that name in the cluster."""
        rivals = nearest(self._definitions.named(kind, namespace, name), self._run)
        if not rivals:
            return self._definitions.library.choose(kind, ref, "")
        if rivals[1:] and not any(rival.fault for rival in rivals):
            return Choice(
                rivals[-1], f"{kind} {name} differs between {listed(places(rivals))}. The last is counted.", guess=True
            )
        return Choice(next((rival for rival in rivals if rival.fault), rivals[-1]))

    def _remote(self, kind: str, ref: Ref, resolver: str, shelves: Sequence[Shelf]) -> Choice:
        fetched, params, failure = self._definitions.fetched, strings_of(ref), ""
        settled = not any("$(" in value or MADE_UP in value for value in params.values())
        if fetched and resolver in RESOLVERS and settled:
            request = Request(kind, resolver, tuple(sorted(params.items())))
            answer = fetched.get(request)
            if not isinstance(answer, FetchError):
                return Choice(answer, "" if answer else "It is about to be fetched.")
            failure = f"{kind} {next(iter(names_of(ref)), '')} cannot be fetched from {request.label}: {answer}."
        choice = _first(shelves, kind, ref, resolver)
        self.fetchable |= not fetched and resolver in RESOLVERS and settled and (choice.guess or not choice.document)
        if choice.document is None:
            return Choice(None, f"{failure} {choice.doubt or 'Supply it with --tasks DIR.'}") if failure else choice
        self.stood_in[choice.document] = None
        if failure:
            return Choice(
                choice.document, f"{failure} The copy in {choice.document.source.name} is counted.", guess=True
            )
        return choice


def _first(shelves: Sequence[Shelf], kind: str, ref: Ref, resolver: str) -> Choice:
    """A sure choice comes before a guess, and that before a mere explanation."""
    choices = [shelf.choose(kind, ref, resolver) for shelf in shelves]
    return max(choices, key=lambda choice: (bool(choice.document), bool(choice.doubt) != bool(choice.document)))
