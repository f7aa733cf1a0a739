"""Reading a TOML file as people really save it, and finding the line that a mistake is on."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from solvers.model import limits
from solvers.model.text import printable
from solvers.standalone.errors import SetupError

KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

_KEY = r"""[\w"'. \t-]+"""
_HINTS = {
    r"^\s*```": "Remove the Markdown fence.",
    "[\u2018\u2019\u201c\u201d]": "Replace the typographic quotes with straight ones.",
    "[\u00a0\u2000-\u200f\u202f\u3000\ufeff]": "The line has a no-break or invisible space.",
    r"=\s*(?i:true|false|yes|no|on|off)\s*(#|$)": "Write true or false, in lower case.",
    r"=\s*[^\s\"'\[{]": "Put text in double quotes.",
    r"\\": "Put text that has a backslash in single quotes.",
}


def fold(key: str) -> str:
    """`http_listen`, `HTTP-Listen` and `httpListen` are one key."""
    return re.sub(r"[\s_-]", "", key).lower()


class TomlFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        text = self._read().replace("\r\n", "\n").replace("\r", "\n")
        self._lines = text.split("\n")
        try:
            self.data: dict[str, Any] = tomllib.loads(text)
        except RecursionError:
            raise SetupError(f"{path}: values are nested too deeply.") from None
        except ValueError as error:
            raise self._syntax_error(str(error)) from None

    def error(self, place: KeyPath, cause: str, line_of: Sequence[str] = ()) -> SetupError:
        """`line_of` leads from `place` to the key whose line is named."""
        name = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in place)[1:]
        cause = printable(cause, 600).removesuffix(".")
        line = self._line_of((*place, *line_of))
        return SetupError(f"{self.path}, line {line}: {printable(name, 120)}: {cause}.")

    def _read(self) -> str:
        try:
            with self.path.open("rb") as file:
                raw = file.read(limits.CONFIG_FILE_BYTES + 1)
        except OSError as error:
            raise SetupError(f"Cannot read {self.path}: {error.strerror}.") from None
        if len(raw) > limits.CONFIG_FILE_BYTES:
            raise SetupError(f"{self.path} is larger than {limits.CONFIG_FILE_BYTES} bytes.")
        try:
            return raw.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise SetupError(f"{self.path}, line {line}: not UTF-8. Save it as UTF-8.") from None

    def _syntax_error(self, message: str) -> SetupError:
        """The line is never quoted, since it may hold a secret."""
        cause, _, position = message.partition(" (at ")
        found = re.match(r"line (\d+)", position)
        number = int(found[1]) if found else len(self._lines)
        line = self._lines[number - 1]
        hint = next((hint for sign, hint in _HINTS.items() if re.search(sign, line)), "")
        if cause.startswith("Cannot"):
            hint = "It is given twice."
        return SetupError(f"{self.path}, line {number}: {printable(cause, 120)}. {hint}".strip())

    def _line_of(self, place: KeyPath) -> int:
        """tomllib keeps no positions. This finds the key's line, or else that of its table."""
        lines: dict[KeyPath, int] = {}
        entries: Counter[str] = Counter()
        table: KeyPath = ()
        for number, line in enumerate(self._lines, 1):
            if header := re.match(rf"\s*+\[(\[?)({_KEY})\]\]?\s*(#|$)", line):
                first, *rest = _parts(header[2])
                entries[first] += bool(header[1] and not rest)
                table = (first, entries[first] - 1, *rest) if entries[first] else (first, *rest)
                here = table
            elif pair := re.match(rf"({_KEY})=", line):
                here = (*table, *_parts(pair[1]))
            else:
                continue
            lines[here] = number
            for length in range(1, len(here)):
                lines.setdefault(here[:length], number)
        folded = tuple(fold(part) if isinstance(part, str) else part for part in place)
        return next(
            (lines[folded[:n]] for n in range(len(folded), 0, -1) if folded[:n] in lines), 1
        )


def _parts(dotted_key: str) -> list[str]:
    return [fold(part).strip("\"'") for part in dotted_key.split(".")]
