"""Commands that look after an installation."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.errors import HistogateError
from worker.cli.options import Config, DataDir, actor, err, open_site, out, settings_from, table

app = typer.Typer()
db = typer.Typer(help="Set up, back up, restore or move the database.", no_args_is_help=True)
token = typer.Typer(help="Issue and revoke tokens for the console and the API.", no_args_is_help=True)
labels = typer.Typer(help="Reviewers' labels.", no_args_is_help=True)
for _name, _group in (("db", db), ("token", token), ("labels", labels)):
    app.add_typer(_group, name=_name)

Folder = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command()
def doctor(config: Config = None, data_dir: DataDir = None) -> None:
    """Check settings, disk, database, broker, GPU, models and destinations."""
    from worker.doctor import examine

    failures = 0
    for check in examine(settings_from(config, data_dir=data_dir)):
        out.print(f"{'ok  ' if check.passed else 'FAIL'} {check.name}: {check.finding}", soft_wrap=True)
        failures += not check.passed
    raise typer.Exit(failures > 0)


@app.command()
def erase(
    patient_id: Annotated[str, typer.Argument(help="Exactly as in the images.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Delete a patient's images, results, pictures and labels. Archives and backups keep their copies."""
    from worker.retention import erase_patient

    site = open_site(config, data_dir)
    if not yes:
        typer.confirm("This cannot be undone. Erase the patient?", abort=True, err=True)
    if not patient_id or not (count := erase_patient(site, patient_id, actor())):
        raise HistogateError("No slide has that patient ID.")
    err.print(f"Erased {count} slides.")


@db.command()
def upgrade(config: Config = None, data_dir: DataDir = None) -> None:
    """Create the tables, or bring them to this release's revision."""
    from worker.db.database import Database, database_url
    from worker.spool import data_folder

    settings = settings_from(config, data_dir=data_dir)
    data_folder(settings)
    out.print(f"The database has revision {Database(database_url(settings)).upgrade().revision()}.")


@db.command()
def current(config: Config = None, data_dir: DataDir = None) -> None:
    """Print the database's revision."""
    out.print(open_site(config, data_dir).database.revision())


@db.command()
def backup(folder: Folder, config: Config = None, data_dir: DataDir = None) -> None:
    """Copy the database and the spool to a new folder. The service may keep running."""
    from worker.backup import back_up

    back_up(open_site(config, data_dir), folder)
    err.print(f"Backed up to {folder}. It holds patient data.")


@db.command()
def restore(folder: Folder, config: Config = None, data_dir: DataDir = None) -> None:
    """Fill an empty database from a backup, or from an old data folder when moving to PostgreSQL."""
    from worker import backup
    from worker.site import Site

    backup.restore(folder, Site.create(settings_from(config, data_dir=data_dir)))
    err.print("Restored.")


@token.command()
def issue(
    name: Annotated[str, typer.Argument(help="Shown in the audit trail.")],
    role: Annotated[
        Literal["viewer", "reviewer", "operator", "store"], typer.Option(help="What it may do.")
    ] = "viewer",
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Print a new token. It is not shown again."""
    from worker.tokens import Role, User, issue_token

    print(issue_token(open_site(config, data_dir).database, User(name, Role(role)), actor()))


@token.command()
def revoke(name: str, config: Config = None, data_dir: DataDir = None) -> None:
    """End a token and its sessions."""
    from worker.tokens import revoke_token

    revoke_token(open_site(config, data_dir).database, name, actor())


@token.command("list")
def list_(config: Config = None, data_dir: DataDir = None) -> None:
    """List the tokens' names and roles."""
    from worker.tokens import list_tokens

    with open_site(config, data_dir).database.read() as connection:
        out.print(table(["name", "role", "issued"], list_tokens(connection)))


@labels.command()
def export(folder: Folder, config: Config = None, data_dir: DataDir = None) -> None:
    """Write the labeled fields and a manifest for `histogate train`."""
    from worker.labels import export_labels

    count = export_labels(open_site(config, data_dir).database, folder, actor())
    err.print(f"Exported {count} fields. Next: histogate train {folder / 'manifest.csv'} --out MODEL")
