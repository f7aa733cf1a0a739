"""Container images made with no registry, as archives that containerd imports."""

import fcntl
import hashlib
import io
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from tests.lab.layout import IMAGE, REPO
from tests.lab.tools import search_path

# Only root builds images, so they stay in root's own cache even when the tools are a user's.
_CACHE = Path.home() / ".cache/acme-solver/images"
_BASE = "localhost/python-stand-in:bookworm"
_SOURCES = ("Dockerfile", "pyproject.toml", "requirements.lock", "solvers", "providers")
_HOST_ROOTS = "/etc/ssl/certs/ca-certificates.crt"


def _run(*command):
    environment = os.environ | {"PATH": search_path()}
    result = subprocess.run(command, capture_output=True, text=True, env=environment)
    if result.returncode:
        raise OSError(f"{command[0]} failed:\n{result.stdout[-1500:]}{result.stderr[-1500:]}")
    return result.stdout.strip()


def _buildah(*words):
    return _run("buildah", f"--root={_CACHE}/storage", f"--runroot={_CACHE}/run", *words)


def _build_base():
    """Debian's own Python, standing in for the Dockerfile's default base image."""
    if _BASE in _buildah("images", "--format={{.Name}}:{{.Tag}}"):
        return
    print("Making a base image with debootstrap (once; about a minute)", flush=True)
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


def build():
    """Build the real Dockerfile unless the sources are unchanged, and return the archive."""
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        archive = _CACHE / f"acme-solver-{_source_digest()}.tar"
        if archive.exists():
            return archive
        _build_base()
        print("Building the image from the Dockerfile", flush=True)
        mirror = ["--build-arg=PIP_INDEX_URL"] if "PIP_INDEX_URL" in os.environ else []
        _buildah(
            *("build", "--isolation=chroot", "--pull-never", f"--tag={IMAGE}"),
            *(f"--build-arg=BASE={_BASE}", *mirror),
            *(f"--volume={_HOST_ROOTS}:/run/roots.crt:ro", "--build-arg=PIP_CERT=/run/roots.crt"),
            REPO,
        )
        for old in _CACHE.glob("*.tar"):
            old.unlink()
        _buildah("push", IMAGE, f"docker-archive:{_CACHE}/new.tar:{IMAGE}")
        _buildah("rmi", IMAGE)
        return (_CACHE / "new.tar").rename(archive)


def _tar(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def load(archive):
    """Put an archive's image on the real node. This runs inside the lab."""
    _run("ctr", "--namespace=k8s.io", "images", "import", archive)


def containers():
    """Those on the real node, stopped ones included."""
    return _run("ctr", "--namespace=k8s.io", "containers", "list", "--quiet").split()


def load_program(tag, program, *arguments):
    """Put an image on the real node that holds one statically linked program."""
    layer = _tar({program.name: program.read_bytes()})
    config = {
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "os": "linux",
        "config": {"User": "65535", "Entrypoint": [f"/{program.name}", *arguments]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    files = {"config.json": config, "manifest.json": manifest}
    files = {name: json.dumps(content).encode() for name, content in files.items()}
    with tempfile.NamedTemporaryFile() as archive:
        Path(archive.name).write_bytes(_tar(files | {"layer.tar": layer}))
        load(archive.name)
