"""Pictures for the console, cut while the pixels are still in the spool."""

import random

from pipeline.export import pictures
from pipeline.findings import Findings, Point, ScoredField
from pipeline.slides.protocol import Box, Slide
from worker.review.fields import cut_field
from worker.storage.file_names import THUMBNAIL, TINT
from worker.storage.rows import OfferedField

THUMBNAIL_PX = 160
REGION_CROPS, REGION_CROP_PX = 3, 1024
FIELDS_OF_EACH_KIND = 3


def region_crop_name(rank: int) -> str:
    return f"region-{rank}.jpg"


def region_crop_box(hot_spot_px: Point, image_width_px: int, image_height_px: int) -> Box:
    width, height = min(REGION_CROP_PX, image_width_px), min(REGION_CROP_PX, image_height_px)
    x = min(max(round(hot_spot_px[0] - width / 2), 0), image_width_px - width)
    y = min(max(round(hot_spot_px[1] - height / 2), 0), image_height_px - height)
    return Box(x, y, width, height)


def cut_crops(slide: Slide, findings: Findings) -> tuple[dict[str, bytes], list[OfferedField]]:
    """Returns the files, and the fields that are offered for labeling."""
    files = {THUMBNAIL: pictures.thumbnail(findings.overview, THUMBNAIL_PX)}
    if findings.heat_map:
        files[TINT] = pictures.tint_png(findings, findings.heat_map)
    for rank, region in enumerate(findings.regions[:REGION_CROPS], 1):
        box = region_crop_box(region.hot_spot_px, slide.width_px, slide.height_px)
        files[region_crop_name(rank)] = pictures.jpeg(slide.read(box, box.width, box.height).pixels, 88)

    offered = []
    for number, (field, why) in enumerate(_worth_labeling(findings).items(), 1):
        box, name = field.box, f"field-{number}.jpg"
        mpp, files[name] = cut_field(slide, box)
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
