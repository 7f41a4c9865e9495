"""A manifest's slides, with what their headers say of tissue and stain."""

from pathlib import Path

from pydicom import Dataset

from pipeline.errors import NotAnalyzableError
from pipeline.model.card import Card
from pipeline.model.names import is_tissue
from pipeline.slides.protocol import Slide
from worker.config.routing import header_tissue, stain_mismatch
from worker.intake.files.inputs import find_inputs, open_one


def open_if_suited(card: Card, tissue: str | None, path: Path, mpp: float | None) -> Slide:
    slide, header = open_one(path, mpp), _header(path)
    if reason := stain_mismatch(header, card):
        raise NotAnalyzableError(reason)
    if tissue and (stated := header_tissue(header)) and not is_tissue(stated, tissue):
        raise NotAnalyzableError(f"The header names another tissue than {tissue}.")
    return slide


def tissue_of(path: Path) -> str | None:
    return header_tissue(_header(path))


def _header(path: Path) -> Dataset:
    return next((entry.scan.header for entry in find_inputs([path]) if entry.scan), Dataset())
