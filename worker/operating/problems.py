"""Whether all is well with the queue, and if not, why."""

from collections.abc import Iterator
from dataclasses import dataclass

from worker.config.settings import Settings
from worker.operating.queue_state import DestinationState, QueueFacts, QueueState
from worker.results.formats import duration
from worker.storage.presence import DELIVERY, LISTENER, SWEEP
from worker.storage.states import Status

# An archive that hangs gives no error for a long time.
MAX_OVERDUE_S = 300


@dataclass(frozen=True)
class _Problem:
    what: str
    consequence: str = ""


def judge(facts: QueueFacts, settings: Settings) -> QueueState:
    found = [*_stoppages(facts, settings), *_tasks_for_people(facts)]
    if found:
        others = f" There {_so_many(len(found) - 1, 'is {} more problem', 'are {} more problems')}."
        headline = f"Not all is well. {found[0].what}{others if found[1:] else ''}"
    else:
        headline = f"All is well. {_work_in_hand(facts)}"
    problems = [f"{problem.what} {problem.consequence}".strip() for problem in found]
    return QueueState(**vars(facts), headline=headline, problems=problems)


def _stoppages(facts: QueueFacts, settings: Settings) -> Iterator[_Problem]:
    tasks = {worker.task for worker in facts.workers}
    if facts.disk_is_low:
        yield _Problem("The disk is nearly full.", "New images are refused.")
    if not facts.has_analysis_worker:
        yield _Problem("No analysis worker is running.")
    if SWEEP not in tasks:
        yield _Problem(
            "The sweep is not running, or cannot reach the broker.", "Slides stay unqueued, and nothing is tried again."
        )
    if LISTENER not in tasks and not facts.folders:
        yield _Problem("No DICOM listener is running.", "Scanners cannot send their images.")
    if facts.paused:
        yield _Problem("Analysis is paused.", "Images are still received, and reports are still sent.")
    for destination in facts.destinations:
        is_expected = destination.pending or destination.name in settings.destination_names
        if is_expected and DELIVERY + destination.name not in tasks:
            yield _Problem(f"No worker delivers to {destination.name}.")
        yield from _outage(destination)
    for folder in facts.folders:
        if folder.problem:
            yield _Problem(f"Files cannot be taken from the folder {folder.name}.", folder.problem)
    if retried := facts.retried_job_count:
        yield _Problem(f"{_so_many(retried, '{} analysis was', '{} analyses were')} interrupted, and will be repeated.")


def _outage(destination: DestinationState) -> Iterator[_Problem]:
    if destination.last_error:
        yield _Problem(f"Deliveries to {destination.name} are failing.", destination.last_error)
    elif destination.overdue_s and destination.overdue_s > MAX_OVERDUE_S:
        yield _Problem(f"A delivery to {destination.name} is {duration(destination.overdue_s)} overdue.")


def _tasks_for_people(facts: QueueFacts) -> Iterator[_Problem]:
    totals = facts.totals
    for number, one, many, rest in (
        (totals["removals"], "{} object", "{} objects", "must be removed from an archive."),
        (totals["failed"], "{} slide has failed or is", "{} slides have failed or are", "held."),
        (totals["refused"], "{} delivery was", "{} deliveries were", "refused."),
        (totals["needs_attention"], "{} analyzed slide needs", "{} analyzed slides need", "attention."),
        (facts.doubted_report_count, "{} report is", "{} reports are", "in doubt, and must be reviewed."),
    ):
        if number:
            yield _Problem(f"{_so_many(number, one, many)} {rest}")


def _work_in_hand(facts: QueueFacts) -> str:
    under_way = sum(facts.counts[status] for status in (Status.RECEIVING, Status.QUEUED, Status.RUNNING))
    sentences = [
        _so_many(number, one, many)
        for number, one, many in (
            (under_way, "{} slide is in progress.", "{} slides are in progress."),
            (facts.totals["sending"], "{} delivery is on its way.", "{} deliveries are on their way."),
            (facts.totals["to_release"], "{} report awaits release.", "{} reports await release."),
            (
                sum(folder.waiting for folder in facts.folders),
                "{} file waits in a folder.",
                "{} files wait in folders.",
            ),
        )
        if number
    ]
    return " ".join(sentences) or "Nothing is waiting."


def _so_many(number: int, one: str, many: str) -> str:
    return (one if number == 1 else many).format(f"{number:,}")
