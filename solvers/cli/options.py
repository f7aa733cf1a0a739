"""Flags that several commands share."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def option(*names: str, **settings: Any) -> Callable[[F], F]:
    """`click.option`, also read from ACME_SOLVER_<FLAG> whichever command it belongs to."""
    flag = next(name for name in names if name.startswith("--")).partition("/")[0]
    variable = "ACME_SOLVER_" + flag.removeprefix("--").replace("-", "_").upper()
    settings.setdefault("show_default", True)
    return click.option(*names, envvar=variable, **settings)


def log_options(command: F) -> F:
    levels = click.Choice(["debug", "info", "warning", "error"], case_sensitive=False)
    formats = click.Choice(["text", "json"], case_sensitive=False)
    level = option("--log-level", type=levels, default="info", help="Least level logged.")
    form = option("--log-format", type=formats, default="text", help="Form of log lines.")
    return form(level(command))
