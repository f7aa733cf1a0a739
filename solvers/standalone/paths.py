"""Where the server is by default. The hook imports this, so it imports nothing heavy."""

import os
from pathlib import Path

DEFAULT_API_ADDRESS = "127.0.0.1:8090"
ADMIN_CREDENTIAL_FILE = "admin.credential"


def default_state_dir() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/acme-solver")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "acme-solver")
