"""The versions that `check` accepts are those of the manual, the chart and the test matrix."""

import re

import pytest
import yaml

from solvers.diagnosis.preflight.versions import KNOWN, minor_version, version_in, version_links
from tests.charts import CHART, ROOT

TABLE = (ROOT / "docs/compatibility.md").read_text().partition("| Peer |")[2].splitlines()[2:]
ROWS = [[cell.strip() for cell in row.split("|")[1:4]] for row in TABLE if "| **" not in row]


def listed(peer, *marks):
    cells = [cell for name, cell, mark in ROWS if name == peer and (mark in marks or not marks)]
    spans = [span.split(" to ") for cell in cells for span in cell.split(", ")]
    return [version for span in spans for version in from_to(span[0], span[-1])]


def from_to(first, last):
    (major, low), (_, high) = minor_version(first), minor_version(last)
    return [f"{major}.{minor}" for minor in range(low, high + 1)]


def test_each_row_has_one_of_the_three_marks():
    assert {mark for *_, mark in ROWS} == {"Tested in CI", "Run once", "Only read"}


@pytest.mark.parametrize("peer", KNOWN)
def test_the_page_lists_each_known_version_once_and_no_other(peer):
    assert sorted(listed(peer)) == from_to(*KNOWN[peer])


def test_the_matrix_runs_both_ends_and_the_chart_refuses_what_is_older():
    legs = re.search(r"^LEGS \?= (.*)", (ROOT / "Makefile").read_text(), re.M)[1].split()
    clusters, pythons = zip(*(leg.split("/") for leg in legs), strict=True)

    assert (
        {*clusters} == {*KNOWN["Kubernetes"]} == {*listed("Kubernetes", "Tested in CI", "Run once")}
    )
    assert {*pythons} == {*listed("Python")}
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["kubeVersion"] == f">={KNOWN['Kubernetes'][0]}.0-0"


@pytest.mark.parametrize(
    ("version", "warning"),
    [
        ("v1.25.0", None),
        ("v1.34.12-eks-1a2b3c", None),
        ("v1.30.2+k3s1", None),
        ("", None),
        ("v1.24.17-gke.200", "Kubernetes 1.24"),
        ("v1.3.0", "Kubernetes 1.3"),
        ("v1.35.0-rc.1\x1b[2J", "Kubernetes 1.35"),
        ("v2.30.0", "Kubernetes 2.30"),
    ],
)
def test_only_a_version_outside_the_range_is_warned_of(version, warning):
    links = version_links("Kubernetes", version)
    assert [(link.name, link.state) for link in links] == [(warning, "warning")] * bool(warning)


@pytest.mark.parametrize(
    ("image", "version"),
    [
        ("registry.test:5000/cert-manager-controller:v1.13.6", "v1.13.6"),
        ("registry.test/cert-manager:1.22.0-debian-12@sha256:00", "1.22.0-debian-12"),
        ("registry.test/cert-manager@sha256:00", "label"),
        ("10.1.0.1:5000/cert-manager", "label"),
        ("registry.test/cert-manager:2026.01.15", "label"),
    ],
)
def test_the_images_tag_counts_if_it_is_a_version(image, version):
    assert version_in(image, "label") == version
