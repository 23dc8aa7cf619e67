"""Chooses among objects that have one name and differ, as the overlays or samples of one repository have them."""

from collections.abc import Sequence

from moorage.offline.files.documents import Document


def nearest(rivals: Sequence[Document], to: Document) -> list[Document]:
    """Those whose files share the most of its path, and that differ. The last is what `kubectl apply` would leave."""

    def shared(rival: Document) -> int:
        pairs = zip(rival.source.parts, to.source.parts, strict=False)
        return next((i for i, (ours, theirs) in enumerate(pairs) if ours != theirs), len(to.source.parts))

    if len(rivals) < 2:
        return list(rivals)
    most = max(map(shared, rivals))
    return distinct([rival for rival in rivals if shared(rival) == most])


def distinct(documents: Sequence[Document]) -> list[Document]:
    """The last, after those that differ from it."""
    return [*(other for other in documents if other.obj != documents[-1].obj), *documents[-1:]]


def places(documents: Sequence[Document]) -> list[str]:
    return [document.where("metadata", "name") for document in documents]
