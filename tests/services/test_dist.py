"""The files of a release, built from a copy of the checkout with only its version changed."""

import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
import yaml

from tests.charts import MANIFESTS, ROOT, kustomize, only
from tests.lab import tools

IMAGE = "registry.example.test/solver"


def build(checkout):
    tools.install()
    command = [sys.executable, checkout / "release/dist.py", checkout / "dist"]
    command += [f"--repository={IMAGE}", "--downloads=https://example.test/v7.8.9/"]
    environment = os.environ | {"PATH": tools.search_path(), "KUBECONFIG": os.devnull}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("release") / "checkout"
    unwanted = shutil.ignore_patterns(".*", "__pycache__", "dist", "tests")
    shutil.copytree(ROOT, checkout, ignore=unwanted)
    project = checkout / "pyproject.toml"
    project.write_text(re.sub(r"(?m)^version = .*", 'version = "7.8.9"', project.read_text()))
    result = build(checkout)
    assert result.returncode == 0, result.stderr
    return checkout / "dist"


def test_every_file_has_the_one_version_and_a_right_checksum(dist):
    checked = subprocess.check_output(["sha256sum", "--check", "SHA256SUMS"], cwd=dist, text=True)

    assert {line.removesuffix(": OK") for line in checked.splitlines()} == {
        "acme_solver-7.8.9-py3-none-any.whl",
        "acme_solver-7.8.9.tar.gz",
        "acme-solver-7.8.9.tgz",
        "acme-solver-7.8.9-install.yaml",
        "acme-solver-7.8.9-krew.tar.gz",
        "acme-solver-7.8.9.cdx.json",
        "acme-solver.yaml",
    }


def test_an_earlier_build_is_not_mixed_in(dist):
    result = build(dist.parent)
    assert result.returncode == 1 and "is not empty" in result.stderr


def test_the_wheel_has_every_file_of_the_packages(dist):
    source = [path for name in ("solvers", "providers") for path in (dist.parent / name).rglob("*")]
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}

    assert packed == {str(path.relative_to(dist.parent)) for path in source if path.is_file()}


def test_the_install_file_is_the_kustomize_base_with_the_released_image(dist):
    text = (dist / "acme-solver-7.8.9-install.yaml").read_text()
    objects = [each for each in yaml.safe_load_all(text) if each]

    def names(things):
        return sorted((each["kind"], each["metadata"]["name"]) for each in things)

    assert objects[0]["kind"] == "Namespace"
    assert names(objects) == names(kustomize(MANIFESTS))
    (container,) = only(objects, "Deployment")["spec"]["template"]["spec"]["containers"]
    assert container["image"] == f"{IMAGE}:7.8.9"


def test_the_krew_manifest_describes_its_archive(dist):
    spec = yaml.safe_load((dist / "acme-solver.yaml").read_text())["spec"]
    (platform,) = spec["platforms"]
    archive = dist / platform["uri"].removeprefix("https://example.test/v7.8.9/")

    assert spec["version"] == "v7.8.9"
    assert platform["sha256"] == hashlib.sha256(archive.read_bytes()).hexdigest()
    with tarfile.open(archive) as tar:
        assert tar.getmember(platform["bin"]).mode & 0o100
        assert {"acme_solver-7.8.9-py3-none-any.whl", "requirements.lock"} < set(tar.getnames())


def test_the_sbom_has_the_locked_packages_of_the_product_and_not_of_the_tests(dist):
    components = json.loads((dist / "acme-solver-7.8.9.cdx.json").read_text())["components"]
    names = {each["name"] for each in components}
    locked = set((ROOT / "requirements.lock").read_text().splitlines())

    assert {f"{each['name']}=={each['version']}" for each in components} <= locked
    assert {"aiohttp", "botocore", "pycparser"} <= names
    assert not {"pytest", "moto", "asyncpg"} & names
