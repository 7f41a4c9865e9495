"""Finds destinations whose `verdicts` filter no whole slide can pass."""

from collections.abc import Iterator
from pathlib import Path

from pipeline.findings import Verdict
from pipeline.model.card import PREPROCESSING_VERSION, read_card
from worker.config.sections import Destination
from worker.config.settings import Settings


def filter_warnings(settings: Settings) -> Iterator[str]:
    for destination in settings.archives:
        if Verdict.INDETERMINATE in destination.verdicts:
            continue
        for folder in _models_that_feed(destination, settings):
            if not _slide_verdicts(folder, settings) & set(destination.verdicts):
                yield (
                    f"The destination {destination.name} takes only {' and '.join(destination.verdicts) or 'nothing'}, "
                    f"which the model {read_card(folder).name} cannot give for a whole slide, so it will get no report "
                    "of one. Run `histogate validate`, or add indeterminate to its verdicts."
                )


def _models_that_feed(destination: Destination, settings: Settings) -> list[Path | None]:
    rules = [rule for rule in settings.rules if rule.destinations is None or destination.name in rule.destinations]
    of_rules = [rule.model or settings.model for rule in rules if not rule.skip]
    # Whatever meets no rule goes to every destination.
    return list(dict.fromkeys([settings.model, *of_rules]))


def _slide_verdicts(folder: Path | None, settings: Settings) -> set[str]:
    """From the card alone, since loading the model would take the GPU's memory."""
    card = read_card(folder)
    if card.validation is None or card.validation.features.preprocessing_version != PREPROCESSING_VERSION:
        return set()
    heeds_precision = card.recipe.encoder not in ("pftas", "custom")
    if heeds_precision and settings.precision not in ("auto", card.validation.features.precision):
        return set()
    thresholds = card.validation.thresholds
    given = {Verdict.BENIGN: thresholds.benign_below, Verdict.MALIGNANT: thresholds.malignant_above}
    return {verdict for verdict, threshold in given.items() if threshold is not None}
