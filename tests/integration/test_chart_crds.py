"""The CRDs under the real Helm, moved to an API group of the test's own."""

import json
import shlex
import shutil

import pytest

from tests.charts import CHART
from tests.lab.install import run


class Helm:
    """Each edition of the chart writes its name into its CRDs."""

    def __init__(self, folder, group):
        self._folder, self.group = folder, group
        self.names = [f"{plural}.{group}" for plural in ("solverchallenges", "rehearsals")]

    def chart(self, edition):
        folder = shutil.copytree(CHART, self._folder / edition, dirs_exist_ok=True)
        for path in folder.glob("**/crds/*"):
            text = path.read_text().replace("acme-solver.io", self.group)
            path.write_text(
                text.replace("  names:\n", f"  names:\n    categories: [{edition}]\n", 1)
            )
        return folder

    def first_release(self):
        """Like 0.1.0, it has only SolverChallenge, and has it in crds/."""
        folder = self.chart("first")
        shutil.rmtree(folder / "files/crds")
        for path in (".helmignore", "crds/rehearsals.yaml"):
            (folder / path).unlink()
        return folder

    async def __call__(self, tenant, verb, *words):
        if verb == "upgrade":
            words += ("--install", "--set=replicaCount=0,rbac.create=false")
        return (await run("helm", verb, "acme-solver", *words, "-n", tenant.namespace)).stdout

    async def editions(self):
        found = json.loads((await run("kubectl", "get", "crd", *self.names, "-o", "json")).stdout)
        assert not [each for each in found["items"] if "deletionTimestamp" in each["metadata"]]
        return [each["spec"]["names"]["categories"][0] for each in found["items"]]


@pytest.fixture
async def helm(tenant, tmp_path):
    helm = Helm(tmp_path, f"{tenant.namespace}.example.test")
    yield helm
    await run("kubectl", "delete", "crd", *helm.names, "--ignore-not-found", "--wait=false")


async def test_they_follow_the_first_install_and_outlast_it(helm, tenant, new_tenant):
    second = await new_tenant()
    assert "does not own" not in await helm(tenant, "upgrade", helm.chart("one"))
    await helm(tenant, "upgrade", helm.chart("two"))
    assert "does not own" in await helm(second, "upgrade", helm.chart("one"))
    assert await helm.editions() == ["two", "two"]

    await helm(tenant, "rollback", "1")
    assert await helm.editions() == ["one", "one"]
    await helm(tenant, "upgrade", helm.chart("two"), "--set=crds.enabled=false")
    await helm(tenant, "upgrade", helm.chart("three"), "--reset-values")
    await helm(tenant, "uninstall")
    await helm(second, "uninstall")
    assert await helm.editions() == ["three", "three"]
    await helm(tenant, "upgrade", helm.chart("four"))
    assert await helm.editions() == ["four", "four"]


async def test_an_upgrade_from_the_first_release_adds_one_and_says_how_to_hand_over_the_other(
    helm, tenant
):
    await helm(tenant, "upgrade", helm.first_release())
    notes = await helm(tenant, "upgrade", helm.chart("two"), "--reuse-values")
    assert await helm.editions() == ["first", "two"]
    for revision in ("1", "2"):
        await helm(tenant, "rollback", revision)
        assert await helm.editions() == ["first", "two"]

    for line in notes.splitlines():
        if " crd " in line:
            await run(*shlex.split(line))

    assert "does not own" not in await helm(tenant, "upgrade", helm.chart("three"))
    assert await helm.editions() == ["three", "three"]
