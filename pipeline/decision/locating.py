"""Adds to a judgment where on the slide its findings are: the heat map, the table of patches and the regions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pipeline.arrays import Mask
from pipeline.decision.mandate import Mandate
from pipeline.decision.regions import Regions
from pipeline.decision.scoring import FieldScore
from pipeline.decision.windows import centered, window_size
from pipeline.features.examination import Examination
from pipeline.features.fields import Field
from pipeline.findings import Findings, HeatMap, PatchTable, ScoredField, patch_table
from pipeline.model.card import Card
from pipeline.tissue.grid import Grid


@dataclass(frozen=True)
class Scoring:
    """What a model made of a slide's fields."""

    card: Card
    grid: Grid
    scores: Sequence[FieldScore]
    # In the same order, if their features were kept.
    fields: Sequence[Field] | None


def locate(findings: Findings, examination: Examination, scoring: Scoring | None, mandate: Mandate) -> Findings:
    """The most suspicious region comes first. Nothing is drawn or ranked by scores that are withheld."""
    regions, shown = Regions(examination), scoring if findings.familiar and mandate.shows_scores else None
    if scoring:
        findings = _with_patches(findings, scoring, examination.quality.tissue, mandate.suspicious_from)
    if shown and findings.heat_map:
        regions.add_suspicious(findings.heat_map, shown.scores, shown.grid)
    if shown:
        regions.add_anomalous(shown.scores, shown.grid, shown.card.recipe.hlac.sigmas, mandate.suspicious_from)
    if scoring:
        regions.add_unread(scoring.scores, scoring.grid)
    regions.add_artifacts(with_filtered=bool(shown))
    if shown:
        regions.add_unfamiliar(shown.scores, shown.grid)
    return replace(findings, regions=regions.found, notes=[*findings.notes, *regions.notes])


def _with_patches(findings: Findings, scoring: Scoring, tissue: Mask, suspicious_from: float) -> Findings:
    is_scored = findings.malignancy is not None
    heat_map = _heat_map(scoring, tissue, suspicious_from) if is_scored else None
    fields = [
        ScoredField(
            box=scoring.grid.box(field.cell),
            malignancy=float(expit(field.log_odds)) if is_scored else None,
            fullness=field.fullness,
            patch_votes=field.patch_votes,
        )
        for field in scoring.scores
        if field.fullness
    ]
    is_one_field = not findings.is_whole_slide and len(fields) == 1
    return replace(
        findings,
        score_is_probability=is_one_field and scoring.card.recipe.aggregation == "pool",
        heat_map=heat_map,
        patches=_patch_table(scoring, heat_map),
        fields=fields,
    )


def _heat_map(scoring: Scoring, tissue: Mask, suspicious_from: float) -> HeatMap:
    grid, (rows, columns) = scoring.grid, scoring.grid.patch_grid
    cells = np.full((grid.rows * rows, grid.columns * columns), np.nan)
    for patches in (field.patches for field in scoring.scores if field.patches):
        cells[tuple(patches.places.T)] = patches.evidence
    cells = expit(centered(cells, window_size(np.array(grid.patch_grid), scoring.card.rule)))
    return HeatMap(cells, grid.cell_width_px / columns, grid.cell_height_px / rows, tissue, suspicious_from)


def _patch_table(scoring: Scoring, heat_map: HeatMap | None) -> PatchTable:
    """Scores come from the heat map, so they are withheld whenever it is."""
    groups = [field.patches for field in scoring.scores if field.patches]
    if not groups:
        return patch_table(0)
    places = np.concatenate([patches.places for patches in groups])
    features = [field.features for field in scoring.fields or () if len(field.weights)]
    table = patch_table(len(places), features[0].shape[1] if features else 0)
    boxes = list(map(scoring.grid.patch_box, *np.divmod(places, scoring.grid.patch_grid)))
    table["x_px"], table["y_px"], table["width_px"], table["height_px"] = np.transpose(boxes)
    table["tissue_share"] = np.concatenate([patches.shares for patches in groups])
    table["malignancy"] = heat_map.scores[tuple(places.T)] if heat_map else np.nan
    if features:
        table["features"] = np.concatenate(features)
    return table
