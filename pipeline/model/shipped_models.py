"""Which of the models that come with Histogate is for a tissue."""

from pathlib import Path

from pipeline.model.card import SHIPPED_MODELS
from pipeline.model.names import is_tissue


def shipped_model_for(tissue: str | None) -> Path | None:
    """Each is named after its tissue."""
    return next((folder for name, folder in SHIPPED_MODELS.items() if tissue and is_tissue(tissue, name)), None)
