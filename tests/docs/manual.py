"""Reads the manual."""

import re

from tests.controller.install.tools import ROOT

FILES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES = {str(page.relative_to(ROOT)): page.read_text() for page in FILES}


def sections(page):
    """The text under each heading of the second level."""
    return dict(re.findall(r"^## (.*)\n((?s:.*?))(?=^## |\Z)", PAGES[page], re.M))


def blocks(page, heading=""):
    """The commands of each shell block."""
    text = sections(page)[heading] if heading else PAGES[page]
    found = re.findall(r"^ *```(?:sh|bash|shell)\n(.*?)^ *```", text, re.M | re.S)
    lines = (block.replace("\\\n", " ").splitlines() for block in found)
    return [[command for line in block if (command := re.sub(r"(^|\s)#.*", "", line).strip())] for block in lines]
