"""Commands that look after an installation."""

from collections import Counter
from pathlib import Path
from typing import Annotated, Literal

import typer

from pipeline.errors import HistogateError
from worker.cli.options import Config, DataDir, actor, err, open_context, out, settings_from, table

app = typer.Typer()
db = typer.Typer(help="Set up, back up, restore or move the database.", no_args_is_help=True)
token = typer.Typer(help="Issue and revoke tokens for the console and the API.", no_args_is_help=True)
labels = typer.Typer(help="Reviewers' labels.", no_args_is_help=True)
for _name, _group in (("db", db), ("token", token), ("labels", labels)):
    app.add_typer(_group, name=_name)

Folder = Annotated[Path, typer.Argument(metavar="DIR")]


@app.command()
def doctor(config: Config = None, data_dir: DataDir = None) -> None:
    """Check settings, disk, database, broker, GPU, models, watched folders and destinations."""
    from worker.processes.doctor import examine

    failures = 0
    for check in examine(settings_from(config, data_dir=data_dir)):
        mark = "WARN" if check.is_warning else "ok  " if check.passed else "FAIL"
        out.print(f"{mark} {check.name}: {check.finding}", soft_wrap=True)
        failures += not check.passed
    raise typer.Exit(failures > 0)


@app.command()
def erase(
    patient_id: Annotated[str | None, typer.Argument(help="Exactly as in the images.")] = None,
    accession: Annotated[str | None, typer.Option(help="Only the slides of this accession number.")] = None,
    barcode: Annotated[str | None, typer.Option(help="Only the glass slide with this barcode.")] = None,
    issuer: Annotated[str | None, typer.Option(help="Only those with this Issuer of Patient ID.")] = None,
    slide: Annotated[
        int | None, typer.Option(help="Only this slide, by its id.", min=1, max=2**31 - 1, metavar="ID")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Delete all that is kept of a patient, diagnoses too. Archives, backups and watched folders keep theirs."""
    from worker.upkeep import erasure

    if (patient_id, accession, barcode, slide) == (None, None, None, None):
        raise typer.BadParameter("give a patient ID, --accession, --barcode or --slide")
    context, wanted = open_context(config, data_dir), erasure.Wanted(patient_id, accession, issuer, slide, barcode)
    plan = erasure.plan(context, wanted)
    if plan.slides:
        groups = Counter(
            (who.patient_id, who.issuer, who.patient_name, who.accession)
            for who in (slide.who for slide in plan.slides)
        )
        out.print(table(["patient", "issuer", "name", "accession", "slides"], ((*k, n) for k, n in groups.items())))
    if plan.diagnoses:
        shown = ((one.id, one.patient_id, one.accession, one.container_id, one.standing) for one in plan.diagnoses)
        out.print(table(["diagnosis", "patient", "accession", "barcode", "standing"], shown))
    if plan.namesakes:
        err.print(
            f"Slides {', '.join(map(str, plan.namesakes))} have no patient ID, but their files' names or diagnoses "
            "hold what you gave. They are kept. See `histogate results`, and erase them with --slide."
        )
    plan.check()
    if not (yes or plan.is_empty):
        typer.confirm("This cannot be undone. Erase them?", abort=True, err=True)
    # Even with nothing found, this finishes an erasure that a reader held up.
    erasure.erase(context, plan, actor())
    if plan.is_empty:
        raise HistogateError(f"No slide has that {wanted.in_words}.")
    strays = f", and {len(plan.stray_files)} files that had no record" if plan.stray_files else ""
    diagnoses = f" and {len(plan.diagnoses)} diagnoses" if plan.diagnoses else ""
    err.print(f"Erased {len(plan.slides)} slides{diagnoses}{strays}.")


@db.command()
def upgrade(config: Config = None, data_dir: DataDir = None) -> None:
    """Create the tables, or bring them to this release's revision."""
    from worker.storage.database import Database, database_url
    from worker.storage.spool import data_folder

    settings = settings_from(config, data_dir=data_dir)
    data_folder(settings)
    out.print(f"The database has revision {Database(database_url(settings)).upgrade().revision()}.")


@db.command()
def current(config: Config = None, data_dir: DataDir = None) -> None:
    """Print the database's revision."""
    out.print(open_context(config, data_dir).database.revision())


@db.command()
def backup(folder: Folder, config: Config = None, data_dir: DataDir = None) -> None:
    """Copy the database and the spool to a new folder. The service may keep running."""
    from worker.context import Context
    from worker.storage.database import Database, database_url
    from worker.upkeep.backup import back_up

    # The revision is not checked, because an older database is backed up before its upgrade.
    settings = settings_from(config, data_dir=data_dir)
    back_up(Context(settings, Database(database_url(settings))), folder)
    err.print(f"Backed up to {folder}. It holds patient data.")


@db.command()
def restore(folder: Folder, config: Config = None, data_dir: DataDir = None) -> None:
    """Fill an empty database from a backup, or from an old data folder when moving to PostgreSQL."""
    from worker.context import Context
    from worker.upkeep import backup

    is_outlived = backup.restore(folder, Context.create(settings_from(config, data_dir=data_dir)))
    err.print("Restored.")
    if is_outlived:
        err.print(
            "The spool shows that the service ran on after this backup, so slides may since have been corrected. "
            "Newer images were taken in, and every unsent report waits for a reviewer. See `histogate status`."
        )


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
    from worker.auth.tokens import Role, User, issue_token

    print(issue_token(open_context(config, data_dir).database, User(name, Role(role)), actor()))


@token.command()
def revoke(name: str, config: Config = None, data_dir: DataDir = None) -> None:
    """End a token and its sessions."""
    from worker.auth.tokens import revoke_token

    revoke_token(open_context(config, data_dir).database, name, actor())


@token.command("list")
def list_(config: Config = None, data_dir: DataDir = None) -> None:
    """List the tokens' names and roles."""
    from worker.auth.tokens import list_tokens

    with open_context(config, data_dir).database.read() as connection:
        out.print(table(["name", "role", "issued"], list_tokens(connection)))


@labels.command()
def export(
    folder: Folder,
    tissue: Annotated[list[str] | None, typer.Option(help="Only this tissue, or `unstated`. May be repeated.")] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Write the labeled fields and a manifest for `histogate train`."""
    from worker.review.label_export import export_labels

    count = export_labels(open_context(config, data_dir).database, folder, actor(), tissue or ())
    err.print(f"Exported {count} fields. Next: histogate train {folder / 'manifest.csv'} --out MODEL")
