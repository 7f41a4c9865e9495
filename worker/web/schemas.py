"""The API's answers, for its OpenAPI description."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from pipeline.findings import RegionKind, Verdict
from worker.storage.states import State, Status


class Region(BaseModel):
    rank: int
    kind: RegionKind
    malignancy: float | None
    anomaly_score: float | None
    area_mm2: float
    outline_px: list[tuple[float, float]]
    outline_mm: list[tuple[float, float]] | None


class Result(BaseModel):
    """The main fields of the result record. docs/results.md has them all."""

    model_config = ConfigDict(extra="allow")

    id: int
    source: str
    patient_id: str
    accession: str
    container_id: str
    received_at: datetime
    status: Status
    state: State
    version: int
    verdict: Verdict | None
    reason: str | None
    malignancy: float | None = Field(description="Null where the model cannot judge the image")
    validated: bool | None
    tissue: str | None
    familiar: bool | None
    subtype: str | None
    anomaly_score: float | None
    anomalous: bool | None
    hlac_score: float | None
    tissue_mm2: float | None
    regions: list[Region]
    model: str | None
    device: str | None
    seconds: dict[str, float] | None
    delivery: str | None


class Page(BaseModel):
    results: list[Result]
    next_cursor: str | None


class Case(BaseModel):
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str
    finding: Verdict
    analyzed_count: int
    slides: list[Result]
