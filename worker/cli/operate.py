"""Commands that change the queue."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated

import typer

from pipeline.errors import HistogateError
from worker.cli.options import Config, DataDir, actor, err, open_context, out, settings_from, track

app = typer.Typer()

SlideIds = Annotated[
    list[int], typer.Argument(help="Ids from `histogate results`.", min=1, max=2**31 - 1, metavar="ID...")
]
Version = Annotated[
    int | None, typer.Option("--if-version", help="Only if the slide's `version` is still this one.", metavar="N")
]
SLIDE_COMMANDS = {
    "reanalyze": "Analyze slides again with today's model. The new result supersedes the old one.",
    "cancel": "Stop queued or running analyses. An earlier result stands. Also gives up refused deliveries.",
    "urgent": "Put slides at the front of the queue.",
    "resend": "Send current reports again, also to destinations that never got them.",
    "release": "Let reviewed reports go to the destinations that wait for a release.",
    "decline": "Keep reports that wait for a release from being sent. The results stand.",
    "pick": "Use a held version in place of the one that came first.",
    "discard": "Delete the pixels of held, failed or incomplete slides. Their rows stay.",
}


def _day(words: str) -> typer.models.OptionInfo:
    return typer.Option(help=words, formats=["%Y-%m-%d", "%Y%m%d"], metavar="YYYY-MM-DD")  # type: ignore[no-any-return]


@app.command()
def backfill(
    source: Annotated[str, typer.Option("--from", help="AET@HOST:PORT, a DICOMweb URL or a destination's name.")],
    since: Annotated[datetime | None, _day("Studies on or after this day.")] = None,
    until: Annotated[datetime | None, _day("Studies on or before this day.")] = None,
    accession: Annotated[str, typer.Option(help="Only this accession number.")] = "",
    patient: Annotated[str, typer.Option(help="Only this patient ID.")] = "",
    modality: Annotated[list[str] | None, typer.Option(help="May be repeated; SM and GM by default.")] = None,
    move: Annotated[bool, typer.Option("--move", help="By C-MOVE to the running listener, instead of C-GET.")] = False,
    deliver: Annotated[bool, typer.Option("--deliver", help="Send the reports to the destinations.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count what would be retrieved.")] = False,
    max_queued: Annotated[int, typer.Option(help="Wait while so many are unfinished.", min=1)] = 50,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Retrieve past studies into the queue. Run it again to resume."""
    from dicom_io.network.search import Query, Search
    from worker.context import Context
    from worker.delivery.clients import named_destination
    from worker.operating.backfill import Backfill, open_archive

    context = Context.create(settings_from(config, data_dir=data_dir))
    search = Search(open_archive(context, named_destination(context.settings, source), use_move=move))
    studies = search.studies(Query(since and since.date(), until and until.date(), accession, patient))
    modalities = [name.upper() for name in modality or ["SM", "GM"]]
    tally = Backfill(context, search, modalities, max_queued, deliver, dry_run).run(
        track(studies, len(studies), "Studies")
    )
    counts = ", ".join(f"{count} {outcome}" for outcome, count in tally.items()) or "none"
    out.print(f"{len(studies)} studies match. Their series of {' or '.join(modalities)}: {counts}.")
    if not studies and (since or until):
        err.print("Studies that state no date are found only without --since and --until.")
    if search.doubts or tally["failed"]:
        raise HistogateError(" ".join(search.doubts) or "Some series were not retrieved. Run it again to retry them.")


@app.command()
def retry(
    slide_ids: Annotated[list[int] | None, typer.Argument(min=1, max=2**31 - 1, metavar="[ID...]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every failed slide and refused delivery.")] = False,
    version: Version = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Try failed analyses and refused deliveries again."""
    from worker.operating.actions import retryable_slides

    if bool(slide_ids) == everything:
        raise typer.BadParameter("give slide ids, or --all")
    _slide_command("retry")(slide_ids or retryable_slides(open_context(config, data_dir)), version, config, data_dir)


@app.command()
def removed(
    slide_ids: SlideIds,
    delivery: Annotated[
        int | None, typer.Option(help="Only this object, as `histogate status` numbers it.", min=1, max=2**31 - 1)
    ] = None,
    config: Config = None,
    data_dir: DataDir = None,
) -> None:
    """Confirm that reports filed under the wrong patient were removed from the archive."""
    from worker.operating.actions import confirm_removal

    if delivery is None:
        _slide_command("removed")(slide_ids, None, config, data_dir)
    elif len(slide_ids) > 1:
        raise typer.BadParameter("give one slide id with --delivery")
    else:
        confirm_removal(open_context(config, data_dir), slide_ids[0], delivery, actor())


def _slide_command(name: str) -> Callable[..., None]:
    def command(slide_ids: SlideIds, version: Version = None, config: Config = None, data_dir: DataDir = None) -> None:
        from worker.operating.actions import act

        if version is not None and len(slide_ids) > 1:
            raise typer.BadParameter("give one slide id with --if-version")
        context, done = open_context(config, data_dir), 0
        for slide_id in slide_ids:
            try:
                act(context, name, slide_id, actor(), version)
                done += 1
            except HistogateError as error:
                err.print(f"Error: {error}")
        err.print(f"Done for {done} of {len(slide_ids)} slides.")
        raise typer.Exit(done < len(slide_ids))

    return command


def _pause_command(paused: bool) -> Callable[..., None]:
    def command(config: Config = None, data_dir: DataDir = None) -> None:
        from worker.operating.actions import set_paused

        set_paused(open_context(config, data_dir), paused, actor())

    return command


for _name, _help in SLIDE_COMMANDS.items():
    app.command(_name, help=_help)(_slide_command(_name))
app.command("pause", help="Start no more analyses. Images are still received and reports delivered.")(
    _pause_command(True)
)
app.command("resume", help="Start analyses again.")(_pause_command(False))
