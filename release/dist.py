"""Builds the files of a release. `make dist` runs it, with Helm on the PATH."""

import hashlib
import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path

import click
import yaml
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
VERSION = PROJECT["version"]
STEM = f"acme-solver-{VERSION}"
LOCAL_REPOSITORY = "localhost/acme-solver"


def run(*command: str | Path) -> str:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if result.returncode:
        raise click.ClickException(f"{command[0]} failed:\n{result.stderr}")
    return result.stdout


def sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def dependencies(requirements: Iterable[str]) -> dict[str, str]:
    """The version of each package that these need, as requirements.lock installed them here."""
    seen: set[tuple[str, str]] = set()

    def visit(lines: Iterable[str], extra: str) -> None:
        for wanted in map(Requirement, lines):
            if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
                continue
            name = canonicalize_name(wanted.name)
            for its_extra in ("", *wanted.extras):
                if (name, its_extra) not in seen:
                    seen.add((name, its_extra))
                    visit(metadata.requires(name) or [], its_extra)

    visit(requirements, "")
    return {name: metadata.version(name) for name, _ in sorted(seen)}


def write_sbom(folder: Path) -> None:
    libraries = [
        {"type": "library", "name": name, "version": version, "purl": f"pkg:pypi/{name}@{version}"}
        for name, version in dependencies(PROJECT["dependencies"]).items()
    ]
    product = {"type": "application", "name": PROJECT["name"], "version": VERSION}
    sbom = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.5",
        "version": 1,
        "metadata": {"component": product | {"licenses": [{"expression": PROJECT["license"]}]}},
        "components": libraries,
    }
    (folder / f"{STEM}.cdx.json").write_text(json.dumps(sbom, indent=2) + "\n")


def write_chart_and_install(folder: Path, repository: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        chart = shutil.copytree(ROOT / "manifests/chart", Path(scratch, "chart"))
        values = chart / "values.yaml"
        values.write_text(values.read_text().replace(LOCAL_REPOSITORY, repository))
        run("helm", "package", chart, "-d", folder, "--version", VERSION, "--app-version", VERSION)
    objects = run(
        *("helm", "template", "acme-solver", folder / f"{STEM}.tgz"),
        "--namespace=acme-solver",
    )
    namespace = (ROOT / "manifests/base/namespace.yaml").read_text()
    (folder / f"{STEM}-install.yaml").write_text(namespace + objects)


def write_krew_plugin(folder: Path, downloads: str) -> None:
    archive = folder / f"{STEM}-krew.tar.gz"
    launcher = ROOT / "release/kubectl-acme_solver"
    with tarfile.open(archive, "w:gz") as tar:
        for path in (launcher, *folder.glob("*.whl"), ROOT / "requirements.lock", ROOT / "LICENSE"):
            tar.add(path, path.name)
    systems = {"key": "os", "operator": "In", "values": ["darwin", "linux"]}
    platform = {
        "selector": {"matchExpressions": [systems]},
        "uri": f"{downloads.rstrip('/')}/{archive.name}",
        "sha256": sha256(archive),
        "bin": launcher.name,
    }
    plugin = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "acme-solver"},
        "spec": {
            "version": f"v{VERSION}",
            "shortDescription": "Explain why a certificate is stuck",
            "description": PROJECT["description"],
            "caveats": "It needs uv, which fetches its Python packages at the first run.",
            "platforms": [platform],
        },
    }
    (folder / "acme-solver.yaml").write_text(yaml.safe_dump(plugin, sort_keys=False))


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--repository", default=LOCAL_REPOSITORY, help="The image's name, with no tag.")
@click.option("--downloads", help="The URL that the files will be under.")
def main(folder: Path, repository: str, downloads: str | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise click.ClickException(f"{folder} is not empty, and all of it would be published.")
    run(sys.executable, "-m", "hatchling", "build", "--directory", folder)
    write_chart_and_install(folder, repository)
    write_krew_plugin(folder, downloads or folder.as_uri())
    write_sbom(folder)
    sums = "".join(f"{sha256(path)}  {path.name}\n" for path in sorted(folder.iterdir()))
    (folder / "SHA256SUMS").write_text(sums)
    click.echo(sums, nl=False)


if __name__ == "__main__":
    main()
