"""A manifest's slides, with what their headers say of tissue and stain."""

from pathlib import Path

from pydicom import Dataset

from pipeline.errors import NotAnalyzableError
from pipeline.model.card import Card
from pipeline.model.names import is_tissue
from pipeline.slides.protocol import Slide
from worker.config.routing import header_tissue, stain_mismatch
from worker.intake.files.inputs import find_one


class SuitedSlides:
    """Opens those of the model's stain and, if `tissue` is given, of that tissue."""

    def __init__(self, card: Card, tissue: str | None) -> None:
        self.card, self.tissue = card, tissue
        # Of each slide that was opened.
        self.stated_tissues: dict[Path, str | None] = {}

    def open(self, path: Path, mpp: float | None) -> Slide:
        files = find_one(path)
        slide, header = files.open(mpp), files.scan.header if files.scan else Dataset()
        if reason := stain_mismatch(header, self.card):
            raise NotAnalyzableError(reason)
        stated = self.stated_tissues[path] = header_tissue(header)
        if self.tissue and stated and not is_tissue(stated, self.tissue):
            raise NotAnalyzableError(f"The header names another tissue than {self.tissue}.")
        return slide
