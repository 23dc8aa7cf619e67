"""Notices slips in names, which would otherwise be skipped as something unknown, and says what was meant."""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache


@lru_cache(maxsize=1024)
def meant(word: str, known: tuple[str, ...], likeness: float) -> str | None:
    """The known word that this one is at least so much like, from 0 to 1, whatever its case and punctuation."""
    from difflib import get_close_matches

    by_letters = {_letters(candidate): candidate for candidate in known}
    close = get_close_matches(_letters(word[:100]), by_letters, 1, likeness)
    return by_letters[close[0]] if close else None


def suggest(name: str, names: Iterable[str], otherwise: str) -> str:
    """A remedy for a name that is not among `names`."""
    from difflib import get_close_matches

    close = get_close_matches(name[:100], list(names), 1)
    return f"Did you mean {close[0]}?" if close else otherwise


def _letters(word: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", word).lower()))
