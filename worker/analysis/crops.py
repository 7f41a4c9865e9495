"""Pictures for the console, cut while the pixels are still in the spool."""

import random

from pipeline.export import pictures
from pipeline.findings import Findings, ScoredField
from pipeline.slides.protocol import Box, Slide
from worker.storage.file_names import THUMBNAIL
from worker.storage.rows import OfferedField

THUMBNAIL_PX = 160
REGION_CROPS, REGION_CROP_PX = 3, 1024
FIELDS_OF_EACH_KIND = 3
# Finer than the model needs, so that a person can judge the field and a later model can learn from it.
FIELD_PX = 1200


def region_crop_name(rank: int) -> str:
    return f"region-{rank}.jpg"


def cut_crops(slide: Slide, findings: Findings) -> tuple[dict[str, bytes], list[OfferedField]]:
    """Returns the files, and the fields that are offered for labeling."""
    files = {THUMBNAIL: pictures.thumbnail(findings.overview, THUMBNAIL_PX)}
    for rank, region in enumerate(findings.regions[:REGION_CROPS], 1):
        width, height = min(REGION_CROP_PX, slide.width_px), min(REGION_CROP_PX, slide.height_px)
        x = min(max(round(region.hot_spot_px[0] - width / 2), 0), slide.width_px - width)
        y = min(max(round(region.hot_spot_px[1] - height / 2), 0), slide.height_px - height)
        files[region_crop_name(rank)] = pictures.jpeg(slide.read(Box(x, y, width, height), width, height).pixels, 88)

    offered = []
    for number, (field, why) in enumerate(_worth_labeling(findings).items(), 1):
        assert slide.pixel_size
        box, (x_um, y_um) = field.box, slide.pixel_size
        mpp = max(x_um, y_um, max(box.width * x_um, box.height * y_um) / FIELD_PX)
        name = f"field-{number}.jpg"
        files[name] = pictures.jpeg(
            slide.read(box, round(box.width * x_um / mpp), round(box.height * y_um / mpp)).pixels
        )
        offered.append(
            OfferedField(
                why=why,
                x_px=box.x,
                y_px=box.y,
                width_px=box.width,
                height_px=box.height,
                artifact=name,
                mpp=mpp,
                malignancy=field.malignancy,
            )
        )
    return files, offered


def _worth_labeling(findings: Findings) -> dict[ScoredField, str]:
    fields = [field for field in findings.fields if field.fullness >= 0.5] or findings.fields
    chosen: dict[ScoredField, str] = {}
    scores = {field: field.malignancy for field in fields if field.malignancy is not None}
    for field in sorted(scores, key=lambda field: -scores[field])[:FIELDS_OF_EACH_KIND]:
        chosen |= {field: "suspicious"} if scores[field] >= 0.5 else {}
    for field in sorted(scores.keys() - chosen, key=lambda field: abs(scores[field] - 0.5))[:FIELDS_OF_EACH_KIND]:
        chosen[field] = "uncertain"
    rest = [field for field in fields if field not in chosen]
    count = min(len(rest), FIELDS_OF_EACH_KIND if scores else 3 * FIELDS_OF_EACH_KIND)
    return chosen | dict.fromkeys(random.Random(len(fields)).sample(rest, count), "random")
