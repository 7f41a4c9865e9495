"""Options and output that several commands share.

Commands import what they need when they run, so that `--help` and `status` start fast.
"""

import getpass
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

import typer
from rich.console import Console

if TYPE_CHECKING:
    from rich.table import Table

    from worker.config.settings import Settings
    from worker.context import Context

Item = TypeVar("Item")

Config = Annotated[Path | None, typer.Option(help="A TOML settings file.", envvar="HISTOGATE_CONFIG", metavar="FILE")]
DataDir = Annotated[Path | None, typer.Option(help="Holds the spool and the embedded database.", metavar="DIR")]
ModelDir = Annotated[
    Path | None,
    typer.Option("--model", help="A bundle's folder, or a shipped model: `breast` or `colon`.", metavar="MODEL"),
]
Device = Annotated[Literal["auto", "cpu", "cuda"] | None, typer.Option(help="Where the network runs.")]
Mpp = Annotated[float | None, typer.Option(help="µm per pixel, for images that do not state it.", min=0.01, max=100)]
Tissue = Annotated[str | None, typer.Option(help="The organ, where the file does not say.", metavar="NAME")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON, one object per line.")]

# Markup is off: what users and headers say is shown as it is.
out = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)
err = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def settings_from(config: Path | None, **options: Any) -> "Settings":
    from worker.config.settings import load_settings

    return load_settings(config, **options)


def open_context(config: Path | None, data_dir: Path | None) -> "Context":
    from worker.context import Context

    return Context.open(settings_from(config, data_dir=data_dir))


def actor() -> str:
    try:
        return f"{getpass.getuser()} (command line)"
    except (KeyError, OSError):
        return "command line"


def track(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    from rich import progress

    if not err.is_terminal:
        err.print(f"{description} ({total})")
    return progress.track(items, description, total, console=err, disable=not err.is_terminal)


def table(columns: Iterable[str], rows: Iterable[Iterable[object]], title: str | None = None) -> "Table":
    from rich.table import Table

    def cell(value: object) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        shown = "" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
        return "".join(letter if letter.isprintable() else " " for letter in shown)

    shown = Table(box=None, title=title, title_justify="left", pad_edge=False)
    for column in columns:
        shown.add_column(column, overflow="fold")
    for row in rows:
        shown.add_row(*map(cell, row))
    return shown


def announce_console(context: "Context") -> None:
    from worker.auth.tokens import Role, User, issue_token

    secret = issue_token(context.database, User("first sign-in", Role.OPERATOR), "the service", "link")
    err.print(f"Sign in within 15 minutes; the link works once: {context.settings.console_url}/sign-in?link={secret}")
