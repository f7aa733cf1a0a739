"""What the three reports share on screen: marks, colours, ages and wrapped text."""

from rich.console import Console
from rich.text import Text

from solvers.diagnosis.chain import State
from solvers.model.text import printable

_MARKS = {
    State.OK: ("✓", "+", "green"),
    State.WAITING: ("•", "-", "cyan"),
    State.WARNING: ("!", "!", "yellow"),
    State.BROKEN: ("✗", "x", "bold red"),
    State.UNSEEN: ("?", "?", "dim"),
}
_READABLE_WIDTH = 100
_NARROWEST = 20
_UNLIMITED_WIDTH = 10_000
_LONGEST_MESSAGE = 2000


def open_console() -> Console:
    """In a pipe nothing is wrapped or cut, so that a line can be searched for."""
    console = Console(highlight=False, markup=False, emoji=False)
    if not console.is_terminal:
        console.width = _UNLIMITED_WIDTH
    return console


def colour(state: State) -> str:
    return _MARKS[state][2]


def mark(console: Console, state: State) -> Text:
    symbol, plain, style = _MARKS[state]
    return Text(plain if console.options.ascii_only else symbol, style)


def safe(text: str, style: str = "") -> Text:
    """Most of what is shown was written by a tenant, a CA or a provider."""
    return Text(printable(text, _LONGEST_MESSAGE), style)


def folded(console: Console, label: Text, body: Text, margin: Text | None = None) -> list[Text]:
    """The body, wrapped under itself. `margin` starts each further line."""
    indent = (margin or Text()).copy()
    indent.pad_right(label.cell_len - indent.cell_len)
    body.rstrip()
    lines = body.wrap(console, max(_NARROWEST, console.width - label.cell_len))
    for line in lines:
        line.rstrip()
    return [Text.assemble(indent if number else label, line) for number, line in enumerate(lines)]


def print_labelled(console: Console, label: Text, body: Text) -> None:
    """Prose, wrapped under itself."""
    width = min(console.width, _READABLE_WIDTH) if console.is_terminal else console.width
    for number, line in enumerate(body.wrap(console, max(_NARROWEST, width - label.cell_len))):
        line.rstrip()
        console.print(Text.assemble(" " * label.cell_len if number else label, line))


def print_commands(console: Console, label: Text, lines: list[str]) -> None:
    """A command is never broken across lines, so that it can be copied."""
    for number, line in enumerate(lines):
        margin = Text(" " * label.cell_len) if number else label
        text = Text(line, "dim" if line.startswith("#") else "bold")
        console.print(Text.assemble(margin, text), soft_wrap=True)


def age(seconds: float) -> str:
    """As kubectl shows it, to two units."""
    whole = max(0, int(seconds))
    for size, unit, part, part_unit in (
        (86400, "d", 3600, "h"),
        (3600, "h", 60, "m"),
        (60, "m", 1, "s"),
    ):
        if whole >= size:
            count, rest = divmod(whole, size)
            small = f"{rest // part}{part_unit}" if count < 10 and rest >= part else ""
            return f"{count}{unit}{small}"
    return f"{whole}s"
