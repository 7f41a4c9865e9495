"""Writes a bundle with its slide thresholds and its page."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pipeline.errors import HistogateError
from pipeline.model.bundle import VALIDATION_PAGE, load_bundle, save_bundle
from pipeline.model.card import Card
from pipeline.model.heads import Heads
from pipeline.training.measuring.metrics import Trial
from pipeline.training.measuring.outcome import IN_VALIDATION, Outcome
from pipeline.training.measuring.page import validation_page
from pipeline.training.measuring.score_maps import score_picture
from pipeline.training.slides.diagnosed import DiagnosedSlide


def save_validated(
    out: Path,
    card: Card,
    heads: Heads,
    encoder_file: Path | None,
    outcome: Outcome,
    slides: Sequence[DiagnosedSlide],
    caveat: str | None = None,
) -> None:
    """`caveat` is for the page alone."""
    backdrops = {slide.row: slide.load_backdrop for slide in slides}

    def picture(mistake: Trial) -> bytes:
        assert mistake.score_map is not None
        backdrop = None
        with suppress(HistogateError):
            backdrop = load() if (load := backdrops[mistake.row]) else None
        return score_picture(mistake.score_map, backdrop)

    pictures = {mistake.row: picture(mistake) for mistake in outcome.mistakes()}
    caveats = (*(kept for kept in card.caveats if not kept.startswith(IN_VALIDATION)), *outcome.warnings)
    save_bundle(
        out, card.model_copy(update={"validation": outcome.validation, "caveats": caveats}), heads, encoder_file
    )
    # Its pictures show patients' tissue, so only its owner may read it.
    (out / VALIDATION_PAGE).touch(0o600)
    (out / VALIDATION_PAGE).write_text(validation_page(outcome, pictures, load_bundle(out), caveat), "utf-8")
