"""The manual's links, commands and HTTP-01 settings are real. Other tests run its examples."""

import re
from pathlib import Path

import click
import pytest
import yaml

from solvers.cli.root import root
from solvers.model.http01_options import read_http01_settings
from solvers.model.issuer import options_of
from solvers.model.reasons import Fault
from solvers.model.resources import Meta

REPO = Path(__file__).parents[2]
PAGES = [REPO / "README.md", *sorted((REPO / "docs").rglob("*.md"))]
CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_every_command_has_the_flags_that_it_is_shown_with(page):
    text = page.read_text().replace("\\\n", " ")
    for line in re.findall(r"(?:^ *(?:\$ |sudo )?|[`'])acme-solver ([a-z][^`'\n|#]*)", text, re.M):
        words, command, known = line.split(), root, {"--help"}
        while isinstance(command, click.Group) and words:
            if (child := command.get_command(click.Context(command), words[0])) is None:
                break
            command, words = child, words[1:]
        if command is not root:
            known |= {name for each in command.params for name in each.opts + each.secondary_opts}
            assert set(re.findall(r"(?<![\w-])--[a-z0-9-]+", " ".join(words))) <= known, line


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", prose(REPO / "README.md")))
    assert listed == {page.name for page in (REPO / "docs").glob("*.md")}


def test_the_http01_example_and_annotations_are_understood():
    page = REPO / "docs/http01.md"
    issuer = yaml.safe_load(CODE_BLOCK.search(page.read_text())[2])
    block = issuer["spec"]["acme"]["solvers"][0]["http01"]

    settings = read_http01_settings(
        block, options_of(Meta(annotations=issuer["metadata"]["annotations"]))
    )

    assert (settings.settle_time, settings.routing.ingress_class_name) == (5, "traefik")
    with pytest.raises(Fault) as refusal:
        read_http01_settings(block, {"http01-x": ""})
    offered = set(re.findall(r"http01-[a-z-]{2,}", refusal.value.message))
    assert offered == set(re.findall(r"^\| `(http01-[a-z-]+)`", page.read_text(), re.MULTILINE))
