"""Measurements drawn at random, which stand in for slides whose pixels are gone."""

from pathlib import Path

import numpy as np

from pipeline.features.examination import Measurements
from pipeline.features.fields import Field
from pipeline.findings import Flaws
from pipeline.model.card import Label
from pipeline.training.data.manifest import Row
from pipeline.training.slides.diagnosed import DiagnosedSlide

PLACES = np.array(list(np.ndindex(3, 3)))
FIELD_MM2 = 0.75


def measurements(seed, tumor=0.0, *, side=3, size=16, color=0.0):
    """A square of fields. `tumor` shifts four features of the first field, and `color` the palette of all."""
    random, fields = np.random.default_rng(seed), []
    own_look = random.normal(0, 0.1, size)
    for cell in np.ndindex(side, side):
        features = own_look + random.standard_normal((len(PLACES), size))
        features[:, :4] += tumor * (cell == (0, 0))
        fields.append(
            Field(
                cell=cell,
                tissue_mm2=FIELD_MM2,
                unread_mm2=0.0,
                patch_grid=(3, 3),
                unfiltered_weight=9.0,
                colors=random.normal(size=6),
                palette=random.normal(100 + color, 1, 12),
                hlac=random.normal(1000, 1, 48),
                places=PLACES,
                weights=np.ones(len(PLACES)),
                features=features.astype(np.float32),
                dropped_places=PLACES[:0],
            )
        )
    return Measurements(fields, Flaws(tissue_mm2=FIELD_MM2 * len(fields), looks_like_he=True))


def diagnosed(patient, label, measured, **about):
    row = Row(f"slide {id(measured)}", Path(), Label(label), str(patient), **about)
    return DiagnosedSlide(row, lambda: measured)
