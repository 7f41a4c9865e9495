"""The result record, defined once. Every output derives from these classes, and the manual's tables repeat them.

A new field needs a line here, a column of the same name in `results`, and a migration that also adds it to the
view. Its value comes from the attribute of that name in `Findings` or in its `quality`.
"""

from dataclasses import MISSING, dataclass, field
from datetime import datetime
from typing import Any

from pipeline.findings import Artifact, Point, RegionKind, TrackRecord, Verdict
from pipeline.model.card import Label
from worker.storage.states import State, Status


def _field(description: str, *, csv: int | None = None, webhook: bool = False, default: object = None) -> Any:
    """`csv` is its column's number, which never changes. Only a field without patient data may go to the `webhook`."""
    return field(default=default, metadata={"description": description, "csv": csv, "webhook": webhook})


def _required(description: str, *, csv: int | None = None, webhook: bool = False) -> Any:
    return _field(description, csv=csv, webhook=webhook, default=MISSING)


@dataclass(frozen=True)
class ValidationRecord(TrackRecord):
    """How the model's verdicts did in its validation, with the summary as it was worded then."""

    summary: str = ""


@dataclass(frozen=True, kw_only=True)
class RegionRecord:
    """One connected finding."""

    rank: int = _required("Its place among the regions, from 1")
    kind: RegionKind = _required(
        "`suspicious`, `anomalous`, `unread`, `artifact` or `unfamiliar`. Regions are ranked in that order"
    )
    malignancy: float | None = _field("Its highest score")
    anomaly_score: float | None = _field("Its largest distance from normal tissue")
    artifact: Artifact | None = _field("For an artifact: `blur`, `fold`, `ink`, or `filtered` by the relevance filter")
    area_mm2: float = _required("Its area")
    diameter_mm: float | None = _field("The longest straight line between two points of its outline")
    hot_spot_px: Point | None = _field("Where to look first: its highest score, or else the middle of the tissue in it")
    outline_px: list[Point] = _required("Its outline, as x and y in pixels from the image's top left corner")
    outline_mm: list[Point] | None = _field("The same on the glass slide, if a DICOM header says where the image lies")


@dataclass(frozen=True, kw_only=True)
class Record:
    """The result of one whole slide or still image. What was not measured, or is withheld, is None."""

    source: str = _required(
        "The path. In the service, a slide's Series Instance UID or a still image's SOP Instance UID. "
        "For a watched file that was not taken, its path within the folder",
        csv=2,
    )
    status: Status = _required(
        "`analyzed`, `skipped` or `failed`. In the service also `receiving`, `queued` and `running`", csv=9
    )
    verdict: Verdict | None = _field(
        "`malignant`, `benign` (no malignancy found) or `indeterminate`. Null until analyzed. "
        "It stands, with the rest of its result, while the slide is analyzed again",
        csv=10,
        webhook=True,
    )
    reason: str | None = _field("Why it is indeterminate, skipped, failed or still waiting", csv=11, webhook=True)
    malignancy: float | None = _field(
        "The worst region's score, from 0 to 1. For a single field it is a probability, as if both classes were "
        "equally common; for a slide it is not",
        csv=12,
        webhook=True,
    )
    familiar: bool | None = _field("Whether enough of the tissue resembles the model's training images", csv=13)
    subtype: str | None = _field(
        "The most likely one that agrees with the verdict, if there is a verdict and the model has subtypes",
        csv=14,
        webhook=True,
    )
    anomaly_score: float | None = _field(
        "The distance from normal tissue, in standard deviations", csv=15, webhook=True
    )
    anomalous: bool | None = _field("Whether that distance passes the threshold of 2", csv=16, webhook=True)
    hlac_score: float | None = _field("HLAC's own distance, on the same scale", csv=17)
    is_whole_slide: bool | None = _field("True for a pyramid or an image over 2 mm², and false for a still image")
    validated: bool | None = _field(
        "Whether the thresholds of a validation applied. It is false for still images, which training calibrates",
        csv=22,
        webhook=True,
    )
    validation: ValidationRecord | None = _field(
        "If validated: the counts of patients and of their verdicts, the expected error rates with their 95% upper "
        "bounds, and a `summary` in words"
    )
    tissue: str | None = _field("The organ, if the header, a rule or `--tissue` names it", csv=23)
    tissue_mm2: float | None = _field("The area of the tissue that was analyzed", csv=18, webhook=True)
    needs_rescan: bool | None = _field(
        "Whether another scan would help. Null if the pixel size is unknown or cannot be true", csv=25, webhook=True
    )
    rescan_reason: str | None = _field("What is wrong with the scan, and where", csv=26, webhook=True)
    looks_like_he: bool | None = _field(
        "Whether the pixels look like H&E. Null if there is too little tissue to say", csv=27, webhook=True
    )
    blurred_mm2: float | None = _field(
        "The area that is out of focus. Null if focus could not be judged", csv=28, webhook=True
    )
    folded_mm2: float | None = _field("The area of folds", csv=29, webhook=True)
    inked_mm2: float | None = _field("The area under ink or dirt, which may hide tissue", csv=30, webhook=True)
    unscanned_mm2: float | None = _field(
        "The tissue that the scanner's overview picture shows outside the scan. Null without a usable overview",
        csv=31,
        webhook=True,
    )
    stain_color: str | None = _field("The tissue's mean color under a white lamp, as `#rrggbb` in sRGB", csv=32)
    stain_strength: float | None = _field("The tissue's mean optical density, to base 10", csv=33)
    scanner: str | None = _field(
        "Its maker, model and serial number, between commas, as far as the header or the slide file states them",
        csv=34,
        webhook=True,
    )
    unread_mm2: float | None = _field("The area that could not be read")
    corrupt_tiles: int | None = _field("How many tiles could not be decoded")
    regions: tuple[RegionRecord, ...] = _field("The findings that have a place, most important first", default=())
    width_px: int | None = _field("The width of the image that regions refer to: the largest level at the time")
    height_px: int | None = _field("The height of that image")
    notes: list[str] | None = _field("What was left out, such as labels or focal planes")
    model: str | None = _field(
        "The bundle, as `name@hash`. The hash changes with the bundle, and with a release that measures differently. "
        "The name is `quality-only` if no model suited the image",
        csv=19,
        webhook=True,
    )
    device: str | None = _field("`cpu` or `cuda`, as it really ran", csv=20)
    seconds: dict[str, float] | None = _field("Time per stage, summed over threads, and the `total` by the clock")
    diagnosis: Label | None = _field(
        "The lab's own: `normal`, `benign` or `malignant`. It is the glass slide's if that has one, or else the "
        "case's, or else a sign-off's. Null while there is none or it is in conflict, and outside the service",
        csv=24,
    )


@dataclass(frozen=True, kw_only=True)
class ServiceRecord(Record):
    """A record as the service keeps it: whose scan it is, and what became of its report."""

    id: int = _required("The scan's number, which commands and the API take", csv=1, webhook=True)
    received_at: datetime = _required("When its first image arrived", csv=8)
    sender: str = _required("The AE title, token or watched folder that it came from", csv=7)
    state: State = _required("The status in more detail")
    version: int = _required("Rises with every action and every change that matters to one")
    patient_id: str = _required("From the header; empty if it has none", csv=3)
    patient_name: str = _required("From the header; empty if it has none", csv=4)
    accession: str = _required("The accession number; empty if the header has none", csv=5)
    container_id: str = _required("The glass slide's barcode; empty if the header has none", csv=6)
    study_uid: str = _required("The Study Instance UID; empty if the header has none")
    delivery: str | None = _field(
        "The report's worst state at any archive: `delivered`, `pending`, `awaiting_release`, `refused`, "
        "`undeliverable`, or `none` if no archive takes it or it was declined",
        csv=21,
    )
    delivery_reason: str | None = _field("Why the report has not arrived")
    result_id: int | None = _field("The current result", webhook=True)
    supersedes_id: int | None = _field("The result that it replaced", webhook=True)
    analyzed_at: datetime | None = _field("When the current result was stored")


@dataclass(frozen=True)
class Page:
    """Some of the records that match a search. `next_cursor` asks for the next ones, and is None at the end."""

    results: list[ServiceRecord]
    next_cursor: str | None
