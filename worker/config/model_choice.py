"""Which model an image gets, if any. The service, the commands and the Python API all ask here."""

from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset

from pipeline.decision.reasons import Reason
from pipeline.model.card import Card
from pipeline.model.names import is_tissue
from pipeline.model.shipped_models import shipped_model_for
from worker.config.routing import stain_mismatch, stated_tissue
from worker.config.sections import Rule
from worker.config.settings import Settings


@dataclass(frozen=True)
class ModelChoice:
    # None stands for the starter model, where none is set and no shipped one is for the tissue.
    folder: Path | None
    tissue: str | None
    header: Dataset
    # A rule that names its own model vouches for it.
    is_vouched: bool = False

    def refusal(self, card: Card) -> str | None:
        """Why only the scan's quality is checked. Header text stays out of the reason, which is logged."""
        if self.is_vouched:
            return None
        suited = list(filter(None, [card.slide_tissue, card.tissue]))
        if self.tissue and suited and not any(is_tissue(self.tissue, own) for own in suited):
            return (
                Reason.ONLY_FOR_OTHER_TISSUE.sentence(tissue=suited[0]) if self.folder else Reason.NO_MODEL.sentence()
            )
        return Reason.ONLY_FOR_OTHER_STAIN.sentence(stain=card.stain) if stain_mismatch(self.header, card) else None


def choose_model(settings: Settings, rule: Rule, header: Dataset, *, is_whole_slide: bool) -> ModelChoice:
    tissue = stated_tissue(rule, header) or settings.tissue
    if rule.model and rule.model != settings.model:
        # Its word is enough for a still image. A slide's tissue must still be the model's to get a verdict.
        return ModelChoice(rule.model, tissue if is_whole_slide else rule.tissue, header, is_vouched=True)
    return ModelChoice(settings.model or shipped_model_for(tissue), tissue, header)
