"""Mosaics of real fields that stand in for diagnosed slides, written as images of over 2 mm²."""

from collections import defaultdict
from dataclasses import replace
from itertools import cycle, islice

import numpy as np

from benchmarks.common import DATA, FIELD_MM2, mosaic
from pipeline.export.pictures import jpeg
from pipeline.model.card import Label
from pipeline.slides.protocol import Box, PixelSize
from pipeline.slides.stills import open_image
from pipeline.synthetic.collage import Collage
from pipeline.training.data.manifest import Row, read_manifest

EBHI_LAYOUT, EBHI_PX, EBHI_MARGIN_PX = (5, 6), 224, 100
BREAST_MPP, BREAST_FIELDS = 2, 10
# Of one field at that scale.
BREAST_FIELD_PX = np.array([432, 320])
HARMLESS_PER_GROUP, CANCERS_PER_GROUP = 10, 16


def write_picture(slide, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    size = (slide.width_px, slide.height_px)
    path.write_bytes(jpeg(slide.read(Box(0, 0, *size), *size).pixels))
    return path


def write_colon_mosaics(folder):
    """One of 2.5 mm² for each of EBHI's patients, from all their fields. It is malignant if any of them is."""
    patients, random, slides = defaultdict(list), np.random.default_rng(0), []
    for row in read_manifest(DATA / "ebhi/manifest.csv"):
        patients[row.patient].append(row)
    for name, rows in patients.items():
        fields = [open_image(row.path, None).pixels for row in rows]
        pictures = [np.ascontiguousarray(np.rot90(field, turns)) for turns in range(4) for field in fields]
        layout = random.permutation(np.resize(np.arange(len(pictures)), np.prod(EBHI_LAYOUT))).reshape(EBHI_LAYOUT)
        height_px, width_px = (side * EBHI_PX + 2 * EBHI_MARGIN_PX for side in EBHI_LAYOUT)
        offset, size = tuple(random.integers(2 * EBHI_MARGIN_PX, size=2).tolist()), PixelSize(rows[0].mpp, rows[0].mpp)
        path = write_picture(Collage(pictures, layout, width_px, height_px, size, offset), folder / f"{name}.jpg")
        label = max((rows[index % len(rows)].label for index in layout.flat), key=list(Label).index)
        slides.append(replace(rows[0], path=path, label=label, subtype=None))
    return slides


def write_breast_mosaics(group, folder, random):
    """Each is ten fields of the group's harmless patients, or nine and a tumor. Maps each to its tumor's center."""
    fields = [row for rows in group.values() for row in rows]
    harmless = [row for row in fields if row.label != Label.MALIGNANT]
    tumors = [fields[index] for index in random.permutation(len(fields)) if fields[index].label == Label.MALIGNANT]
    slides = {}
    for number, tumor in enumerate([*[None] * HARMLESS_PER_GROUP, *islice(cycle(tumors), CANCERS_PER_GROUP)]):
        seed, tumor_rows = int(random.integers(2**31)), [tumor] if tumor else []
        slide, centers_px = mosaic(
            harmless, BREAST_FIELDS * FIELD_MM2, seed, tumor_rows=tumor_rows, tumor_side=1, mpp=BREAST_MPP
        )
        name, label = f"{folder.name}-{number}", Label.MALIGNANT if tumor else Label.BENIGN
        row = Row(name, write_picture(slide, folder / f"{number}.jpg"), label, name, mpp=BREAST_MPP)
        slides[row] = centers_px[0] if tumor else None
    return slides
