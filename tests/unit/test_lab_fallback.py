"""The lab on hosts unlike this one: where it puts its cgroup with v2, and when it falls back."""

import signal
import tempfile

import pytest

from tests.lab import cgroups, sandbox


@pytest.fixture
def v2_host(tmp_path, monkeypatch):
    """`v2_host(...)` takes what the root, a slice and the caller's own group each pass on."""
    groups = [tmp_path / path for path in ("", "user.slice", "user.slice/session.scope")]
    groups[-1].mkdir(parents=True)
    (tmp_path / "cgroup.controllers").touch()
    monkeypatch.setattr(cgroups, "_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "_memberships", lambda: [["", "/user.slice/session.scope"]])

    def pass_on(*controllers):
        for group, names in zip(groups, controllers, strict=True):
            (group / "cgroup.subtree_control").write_text(names)

    return pass_on


@pytest.mark.parametrize(("of_slice", "parent"), [("cpu memory pids", "user.slice"), ("pids", "")])
def test_with_v2_its_group_is_under_the_nearest_that_passes_on_enough(
    v2_host, tmp_path, of_slice, parent
):
    v2_host("cpuset cpu io memory pids", of_slice, "")
    cgroups.create(tmp_path)
    assert [each.parent for each in tmp_path.rglob("acme-solver-lab-*")] == [tmp_path / parent]


@pytest.fixture
def ran_on(v2_host, monkeypatch, tmp_path):
    """The nodes that ran the command, on a v2 host with no controllers. The command fails."""
    v2_host("", "", "")
    nodes, up = [], sandbox.up

    def only_real_is_tried(folder, node, **options):
        if node == "real":
            up(folder, node, **options)
        nodes.append(node)

    monkeypatch.setattr(sandbox, "up", only_real_is_tried)
    monkeypatch.setattr(sandbox, "run", lambda *_: 3)
    monkeypatch.setattr(sandbox.os, "geteuid", lambda: 0)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return nodes


def test_auto_falls_back_says_why_and_keeps_the_exit_code(ran_on, capsys):
    assert sandbox.run_privately("auto", []) == 3
    assert ran_on == ["light"]
    said = capsys.readouterr().err
    assert "cpu, memory and pids controllers" in said and "Falling back to the light node" in said


def test_real_never_falls_back(ran_on):
    with pytest.raises(sandbox.LabError, match="cpu, memory and pids controllers"):
        sandbox.run_privately("real", [])
    assert not ran_on
