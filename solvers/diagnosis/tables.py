"""`status` on screen: a table for a terminal, plain columns for a pipe, or JSON."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

import msgspec
from rich.cells import cell_len, set_cell_size
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.text import Text

from solvers.diagnosis.board import Board, Row
from solvers.diagnosis.chain import State
from solvers.diagnosis.remedies import quoted
from solvers.diagnosis.terminal import age, colour, folded, mark, safe
from solvers.model.reasons import Reason
from solvers.model.ways import Way

_GAP = "  "
# On a screen that is too narrow, a longer cell pushes its own row aside and no other.
_WIDEST = {"NAMESPACE": 20, "DOMAIN": 32}
_REDRAW_SECONDS = 1.0
_GATHER_SECONDS = 0.1


def _cells(row: Row) -> dict[str, str]:
    cells = {
        "NAMESPACE": row.namespace,
        "NAME": row.name,
        "DOMAIN": row.domain,
        "TYPE": row.type or "",
        "STAGE": row.stage,
        "AGE": age(row.age_seconds),
        "POD": row.pod or (row.way if row.way and row.way is not Way.POD else ""),
        "BLOCKER": row.reason if row.reason and row.blocked else "",
    }
    return {title: safe(text).plain or "-" for title, text in cells.items()}


def _widths(table: Sequence[dict[str, str]], titles: Sequence[str]) -> dict[str, int]:
    return {t: max(cell_len(t), *(cell_len(cells[t]) for cells in table)) for t in titles}


def _joined(cells: dict[str, str], widths: dict[str, int]) -> str:
    return _GAP.join(
        set_cell_size(cells[title], max(width, cell_len(cells[title])))
        for title, width in widths.items()
    )


def plain_lines(rows: Sequence[Row], with_namespace: bool, with_header: bool) -> list[str]:
    """Each cell is one word, but for the message at the end."""
    if not rows:
        return []
    table = [_cells(row) for row in rows]
    widths = _widths(table, list(table[0])[not with_namespace :])
    header = [_joined({title: title for title in widths}, widths) + _GAP + "MESSAGE"]
    return header * with_header + [
        (_joined(cells, widths) + _GAP + safe(row.message).plain).rstrip()
        for row, cells in zip(rows, table, strict=True)
    ]


def _state(row: Row) -> State:
    if row.blocked:
        return State.BROKEN
    return State.OK if row.reason in (Reason.VALID, Reason.READY) else State.WAITING


def _rank(row: Row) -> tuple[bool, str]:
    """Certificates keep their order, which is by expiry."""
    return not row.blocked, row.message if row.blocked and row.type else ""


def screen(console: Console, board: Board, with_namespace: bool) -> RenderableType:
    """What is blocked comes first, and each message is given once for the rows that share it."""
    rows = sorted(board.rows(), key=_rank)
    lines: list[RenderableType] = []
    if rows:
        table = [_cells(row) for row in rows]
        widths = _widths(table, list(table[0])[not with_namespace :])
        for spare in ("NAME", "TYPE", "POD", "STAGE", "AGE"):
            if sum(width + len(_GAP) for width in widths.values()) > console.width:
                widths = {t: min(w, _WIDEST.get(t, w)) for t, w in widths.items() if t != spare}
        lines += folded(console, Text(_GAP), Text(_joined({t: t for t in widths}, widths), "bold"))
        for row, following, cells in zip(rows, [*rows[1:], None], table, strict=True):
            line = Text(_joined(cells, widths))
            if row.blocked:
                line.stylize(colour(State.BROKEN), len(line) - widths["BLOCKER"])
            lines += folded(console, Text.assemble(mark(console, _state(row)), " "), line)
            if row.blocked and (following is None or following.message != row.message):
                lines.append(Padding(safe(row.message, "dim"), (0, 0, 0, 4), expand=False))
        lines += ["", _summary(rows, with_namespace)]
    else:
        lines.append(
            Text("No challenges." + ("" if with_namespace else " -A shows all namespaces."))
        )
    if board.not_seen:
        lines.append(safe(f"Your rights do not cover {', '.join(board.not_seen)}.", "dim"))
    return Group(*lines)


def _summary(rows: Sequence[Row], with_namespace: bool) -> Text:
    words = {State.BROKEN: "blocked", State.WAITING: "under way", State.OK: "done"}
    states = [_state(row) for row in rows]
    summary = Text(", ").join(
        Text(f"{states.count(state)} {word}", colour(state))
        for state, word in words.items()
        if state in states
    )
    if (first := rows[0]).blocked:
        scope = f"-n {first.namespace} " * with_namespace
        summary.append(". For the fix: ").append(
            safe(
                f"acme-solver explain {scope}{quoted(first.domain if first.type else first.name)}",
                "bold",
            )
        )
    return summary


async def _ticks(board: Board) -> AsyncIterator[None]:
    async with board.following():
        while True:
            board.changed.clear()
            yield
            with suppress(TimeoutError):
                await asyncio.wait_for(board.changed.wait(), _REDRAW_SECONDS)
                await asyncio.sleep(_GATHER_SECONDS)


async def show_live(console: Console, board: Board, with_namespace: bool) -> None:
    with Live(console=console, auto_refresh=False) as live:
        async for _ in _ticks(board):
            live.update(screen(console, board, with_namespace), refresh=True)


async def changes(board: Board) -> AsyncIterator[list[Row]]:
    """Every row, then each as it changes. One that is deleted comes once more, as `gone`."""
    known: dict[tuple[str, str, str], Row] = {}
    async for _ in _ticks(board):
        current = {(row.kind, row.namespace, row.name): row for row in board.rows()}
        news = [
            row
            for key, row in current.items()
            if key not in known
            or msgspec.structs.replace(known[key], age_seconds=row.age_seconds) != row
        ] + [
            msgspec.structs.replace(
                row, stage="gone", pod=None, way=None, reason=None, message="", blocked=False
            )
            for key, row in known.items()
            if key not in current
        ]
        known = current
        if news:
            yield news
