"""Takes the manual's pages apart."""

import re

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def blocks(text):
    """Each code block's language and content."""
    return _BLOCK.findall(text)


def prose(page):
    return _BLOCK.sub("", page.read_text())


def section(page, heading):
    """Down to the next heading of any level."""
    text = (ROOT / "docs" / page).read_text()
    return re.search(rf"^#+ {heading}\n(.*?)(?=^##+ |\Z)", text, re.MULTILINE | re.DOTALL)[1]


def table(page, heading, first_column):
    """The cells of each row."""
    [text] = re.findall(rf"^\| {first_column} \|.*\n((?:\|.*\n)+)", section(page, heading), re.M)
    return [re.split(r" ?(?<!\\)\| ?", line)[1:-1] for line in text.splitlines()[1:]]


def code_in(text):
    return re.findall(r"`([^`]+)`", text)
