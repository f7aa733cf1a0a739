"""Other programs' files that hold a secret, and that users name in place of the secret itself."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from solvers.model import limits
from solvers.standalone.toml_file import KeyPath, TomlFile

_WRAPPERS = {
    rb"(?m)^[ \t]*+key\s[^{\n]{1,300}\s*+\{": (
        "a BIND key file, as tsig-keygen writes. Save only the text between the quotes after "
        "`secret`, and give the key's name and algorithm as tsigKeyName and tsigAlgorithm"
    ),
    rb"(?mi)^[ \t]*+(?:certbot[\w-]*+:)?dns[_-]\w++[ \t]*+=": (
        "a certbot credentials file. Save only the secret's value, without its name and `=`"
    ),
}


def refuse_wrapped_secrets(
    config: TomlFile, place: KeyPath, settings: Mapping[str, object]
) -> None:
    """The provider would send the whole text, and then blame the credential."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and isinstance(name := value.get("file"), str):
            content = _start_of(config.path.parent, name)
            for sign, what in _WRAPPERS.items():
                if re.search(sign, content):
                    raise config.error((*place, key), f"{name} is {what}")


def _start_of(folder: Path, name: str) -> bytes:
    # What cannot be read is reported when the provider is opened. A pipe can be read only once.
    with suppress(OSError, ValueError, RuntimeError):
        if (path := folder / Path(name).expanduser()).is_file():
            with path.open("rb") as file:
                return file.read(limits.CONFIG_FILE_BYTES)
    return b""
