"""The commands of a page of the manual, for a test to run as a reader would."""

import re

from tests.lab.layout import REPO


def blocks(page, heading, language="sh"):
    """The code blocks of one section, each as a list of its commands or lines."""
    text = (REPO / "docs" / page).read_text().replace("\\\n", " ")
    section = re.search(rf"(?ms)^## {re.escape(heading)}\n(.*?)(?=^## |\Z)", text)[1]
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", section)
    return [[line.strip() for line in block.splitlines()] for block in found]
