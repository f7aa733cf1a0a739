"""An explanation on screen: the chain, then the cause and fix of what is broken."""

from collections.abc import Iterator

from msgspec.structs import replace
from rich.console import Console
from rich.text import Text

from solvers.diagnosis.chain import (
    REHEARSED,
    UNTESTED,
    Explanation,
    Link,
    Links,
    State,
    first_broken,
)
from solvers.diagnosis.terminal import colour, folded, mark, print_commands, print_labelled, safe

_KIND_WIDTH = len("✓ CertificateRequest  ")
_NAME_WIDTH = 34
_WAITS_SHOWN = 3


def draw(console: Console, explanation: Explanation) -> None:
    first = first_broken(explanation.chains)
    drawn = []
    for chain in explanation.chains:
        for margin, link, note in _rows(chain, console.options.ascii_only):
            for line in _lines(console, margin, link, note, is_first=link is first):
                console.print(line)
            drawn.append(link)
        console.print()
    for state in (State.BROKEN, State.WARNING):
        told = set()
        for link in drawn:
            if link.state is state and link.reason and (link.reason, link.cause) not in told:
                told.add((link.reason, link.cause))
                _tell(console, link)
    if explanation.not_seen:
        hidden = safe(f"Your rights do not cover {', '.join(explanation.not_seen)}.", "dim")
        print_labelled(console, Text.assemble(mark(console, State.UNSEEN), " "), hidden)
    if not first and any(link.kind == REHEARSED for link in drawn):
        console.print("Nothing is stuck yet, but the next renewal will fail.", style="yellow")
    elif not first:
        busy = any(link.state is State.WAITING for link in drawn)
        verdict = (
            "Nothing that you can see is broken" if explanation.not_seen else "Nothing is broken"
        )
        if any(link.kind == UNTESTED for link in drawn):
            verdict += " among what was tested"
        console.print(verdict + ("; work is under way." if busy else "."), style="green")
        waits = (link.cause for link in drawn if link.state is State.WAITING and link.cause)
        for cause in list(dict.fromkeys(waits))[:_WAITS_SHOWN]:
            print_labelled(console, Text("  "), safe(cause, "dim"))


def _rows(chain: Links, ascii_only: bool) -> Iterator[tuple[str, Link, str]]:
    tee, corner, bar = ("|-", "`-", "| ") if ascii_only else ("├─", "╰─", "│ ")
    for link in chain:
        yield "", link, ""
        # A certificate's names tend to share one fate, and a hundred copies would hide the others.
        drawn: dict[object, str] = {}
        for branch in link.branches:
            head, last = branch[0], branch is link.branches[-1]
            fate = tuple((each.kind, each.state, each.reason) for each in branch)
            if head.domain and len(branch) > 1 and fate in drawn:
                state = State.BROKEN if first_broken([branch]) else head.state
                yield corner if last else tee, replace(head, state=state, reason=None), drawn[fate]
                continue
            drawn[fate] = f"same as {head.domain}"
            yield corner if last else tee, head, ""
            for each in branch[1:]:
                yield "  " if last else bar, each, ""


def _lines(console: Console, margin: str, link: Link, note: str, is_first: bool) -> list[Text]:
    is_broken, ascii_only = link.state is State.BROKEN, console.options.ascii_only
    label = Text.assemble((margin and margin + " ", "dim"), mark(console, link.state), " ")
    label.append(safe(link.kind, colour(link.state) if is_broken else ""))
    label.pad_right(max(1, _KIND_WIDTH - label.cell_len))
    name, rest = safe(link.domain or link.name, "bold" if is_broken else ""), Text()
    if is_broken and link.reason:
        arrow = "<- " if ascii_only else "◀ "
        rest.append(f"{arrow if is_first else ''}{link.reason}  ", colour(link.state))
    rest.append(safe(note or link.detail, "dim"))
    gap = max(2, _KIND_WIDTH + _NAME_WIDTH - label.cell_len - name.cell_len)
    line = Text.assemble(label, name, " " * gap, rest)
    line.rstrip()
    if link.domain and line.cell_len + len(link.name) + len("  ()") <= console.width:
        line.append(Text.assemble("  ", safe(f"({link.name})"), style="dim"))
    if line.cell_len <= console.width:
        return [line]
    bar = Text(("|" if ascii_only else "│") * margin.startswith(("├", "│", "|")), "dim")
    return folded(console, label, Text("\n").join(filter(None, (name, rest))), bar)


def _tell(console: Console, link: Link) -> None:
    title = Text.assemble(mark(console, link.state), " ", (str(link.reason), colour(link.state)))
    console.print(title, safe(f"at {link.kind} {link.domain or link.name}", "dim"))
    print_labelled(console, Text("  Cause  ", "bold"), safe(link.cause))
    print_commands(console, Text("  Fix    ", "bold"), link.fix)
    console.print()
