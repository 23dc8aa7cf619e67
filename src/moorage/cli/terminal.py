"""Keeps users' text from acting on a terminal."""


def printable(text: str) -> str:
    """The text with control and formatting characters spelled out. Line breaks stay."""
    if text.isprintable():
        return text
    return "".join(c if c == "\n" or c.isprintable() else c.encode("unicode_escape").decode() for c in text)
