"""Container images made with no registry, as archives that containerd imports."""

import fcntl
import hashlib
import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.lab.layout import CHART_IMAGE, IMAGE, REPO
from tests.lab.progress import working
from tests.lab.tools import search_path

# Only root builds images, so they stay in root's own cache even when the tools are a user's.
_CACHE = Path.home() / ".cache/acme-solver/images"
_BASE = "localhost/python-stand-in:bookworm"
_SOURCES = ("Dockerfile", "pyproject.toml", "requirements.lock", "solvers", "providers")
_OCI = "application/vnd.oci.image."
_HOST_ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def _run(*command):
    environment = os.environ | {"PATH": search_path()}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise OSError(f"{command[0]} failed:\n{result.stdout[-1500:]}{result.stderr[-1500:]}")
    return result.stdout.strip()


def _buildah(*words):
    return _run("buildah", f"--root={_CACHE}/storage", f"--runroot={_CACHE}/run", *words)


@working("Making a base image with debootstrap (once; about a minute)")
def _build_base():
    """Debian's own Python, standing in for the Dockerfile's default base image."""
    root = _CACHE / "base"
    shutil.rmtree(root, ignore_errors=True)
    packages = "--include=python3,python3-venv,ca-certificates"
    # In a mount namespace, so that an interrupted run leaves nothing mounted in the cache.
    _run("unshare", "--mount", "debootstrap", "--variant=minbase", packages, "bookworm", root)
    for unneeded in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
        shutil.rmtree(root / unneeded)
    container = _buildah("from", "scratch")
    _buildah("add", container, root, "/")
    _buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
    _buildah("commit", "--rm", container, _BASE)
    shutil.rmtree(root)


def _source_digest():
    digest = hashlib.sha256()
    for source in _SOURCES:
        for path in sorted([REPO / source, *(REPO / source).rglob("*")]):
            if path.is_file() and "__pycache__" not in path.parts:
                digest.update(f"{path.relative_to(REPO)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]


@working("Building the image from the Dockerfile (after each change; about a minute)")
def _build_into(archive):
    mirror = ["--build-arg=PIP_INDEX_URL"] if "PIP_INDEX_URL" in os.environ else []
    _buildah(
        *("build", "--isolation=chroot", "--pull-never", f"--tag={IMAGE}"),
        *(f"--build-arg=BASE={_BASE}", *mirror),
        *(f"--volume={_HOST_ROOTS}:/run/roots.crt:ro", "--build-arg=PIP_CERT=/run/roots.crt"),
        REPO,
    )
    # The newest two stay, for other checkouts and for labs that are just starting.
    for old in sorted(_CACHE.glob("*.tar"), key=os.path.getmtime)[:-2]:
        old.unlink()
    (_CACHE / "new.tar").unlink(missing_ok=True)
    _buildah("push", IMAGE, f"docker-archive:{_CACHE}/new.tar:{IMAGE}")
    _buildah("rmi", IMAGE)
    (_CACHE / "new.tar").rename(archive)


def build():
    """Build the real Dockerfile unless the sources are unchanged, and return the archive."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        archive = _CACHE / f"acme-solver-{_source_digest()}.tar"
        if not archive.exists():
            if _BASE not in _buildah("images", "--format={{.Name}}:{{.Tag}}"):
                _build_base()
            _build_into(archive)
        return archive


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def _ctr(*words):
    """This runs inside the lab."""
    return _run("ctr", "--namespace=k8s.io", *words)


def load(archive):
    """Put the image that `build` made on the real node."""
    _ctr("images", "import", archive)
    _ctr("images", "tag", IMAGE, CHART_IMAGE)


def containers():
    """Those on the real node, stopped ones included."""
    return _ctr("containers", "list", "--quiet").split()


def _load_on_top(tag, files, config, layers):
    """Add an image of one new layer, on top of `layers` that the node has already."""
    blobs = {}

    def describe(kind, content):
        digest = hashlib.sha256(content).hexdigest()
        blobs[f"blobs/sha256/{digest}"] = content
        return {"mediaType": _OCI + kind, "digest": f"sha256:{digest}", "size": len(content)}

    layer = describe("layer.v1.tar", _tar(files))
    config["rootfs"]["diff_ids"].append(layer["digest"])
    manifest = {
        "schemaVersion": 2,
        "config": describe("config.v1+json", json.dumps(config).encode()),
        "layers": [*layers, layer],
    }
    image = describe("manifest.v1+json", json.dumps(manifest).encode())
    image["annotations"] = {"io.containerd.image.name": tag}
    blobs["index.json"] = json.dumps({"schemaVersion": 2, "manifests": [image]}).encode()
    blobs["oci-layout"] = b'{"imageLayoutVersion": "1.0.0"}'
    with tempfile.NamedTemporaryFile() as archive:
        Path(archive.name).write_bytes(_tar(blobs))
        _ctr("images", "import", archive.name)


def load_program(tag, program, *arguments):
    """Put an image on the real node that holds one statically linked program."""
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"User": "65535", "Entrypoint": [f"/{program.name}", *arguments]},
        "rootfs": {"type": "layers", "diff_ids": []},
    }
    _load_on_top(tag, {program.name: program.read_bytes()}, config, [])


def load_with_packages(tag, folder):
    """Put IMAGE on the real node again, with this folder's Python packages ahead of its own."""
    digest = re.search(r"sha256:\w+", _ctr("images", "list", f"name=={IMAGE}"))[0]
    manifest = json.loads(_ctr("content", "get", digest))
    config = json.loads(_ctr("content", "get", manifest["config"]["digest"]))
    config["config"]["Env"].append("PYTHONPATH=/packages")
    del config["history"]
    paths = [path for path in folder.rglob("*") if path.is_file()]
    files = {f"packages/{path.relative_to(folder)}": path.read_bytes() for path in paths}
    _load_on_top(tag, files, config, manifest["layers"])
