"""Version 0.1.0 from the git history: its chart, and its code as the image RELEASED_IMAGE.

The code runs on today's Python packages, so that nothing has to be downloaded.
"""

import subprocess
import sys
import zipfile

from tests.lab import images
from tests.lab.layout import RELEASED_IMAGE, REPO, lab_file, on_real_node

COMMIT = "6ccb8d80585b06356ede631722ccfc9b602a8133"


def install():
    """Put the image on the node, and return the folder of the old chart."""
    source, packages = lab_file("released/source"), lab_file("released/packages")
    # The lab's root may not be the checkout's owner.
    command = ["git", "-c", f"safe.directory={REPO}", "-C", REPO, "archive", COMMIT]
    archived = subprocess.run(command, capture_output=True)
    assert not archived.returncode, (
        f"The upgrade test needs the commit {COMMIT[:7]}. Run it in a git clone, and if that is "
        f"shallow, run `git fetch --unshallow` first. git said: {archived.stderr.decode()}"
    )
    source.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", source], input=archived.stdout, check=True)
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel"]
    subprocess.run(build, cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(packages)
    if on_real_node():
        images.load_with_packages(RELEASED_IMAGE, packages)
    return source / "manifests/chart"
