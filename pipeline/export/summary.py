"""One picture that tells a result: its words, the overview, the heat map and the hot spots. It names nobody."""

import textwrap
import unicodedata

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from pipeline import wording
from pipeline.arrays import Pixels
from pipeline.export.pictures import heat_map_picture
from pipeline.findings import DISCLAIMER, Findings, Region
from pipeline.slides.protocol import Box, Slide

WIDTH_PX, MARGIN_PX, OVERVIEW_HEIGHT_PX = 1600, 24, 640
TEXT_PX, LINE_PX, LINE_LETTERS = 22, 30, 135
HOT_SPOTS, HOT_SPOT_UM = 4, 500


def summary_picture(findings: Findings, slide: Slide) -> Pixels:
    paragraphs = [wording.conclusion(findings), f"Scan quality: {wording.scan_quality(findings)}"]
    paragraphs += filter(None, [wording.validation(findings), f"Model: {findings.model}. {DISCLAIMER}"])
    # Without scores nothing is yellow, which must not read as nothing being suspicious.
    legend = "Not scored for malignancy" if findings.malignancy is None else "Suspicious tissue in yellow"
    maps = {"Overview": findings.overview, f"{legend}; regions are numbered": heat_map_picture(findings)}
    bands = [_words(paragraphs), _row(maps, 2, OVERVIEW_HEIGHT_PX)]
    if regions := findings.regions[:HOT_SPOTS]:
        spots = {_caption(rank, region): _hot_spot(slide, region) for rank, region in enumerate(regions, 1)}
        bands.append(_row(spots, HOT_SPOTS, WIDTH_PX))
    if (count := len(findings.regions)) > HOT_SPOTS:
        bands.append(_words([f"These are the first {HOT_SPOTS} of {count} regions. The report has them all."]))
    return np.vstack([np.asarray(band) for band in bands])


def _caption(rank: int, region: Region) -> str:
    score = "" if region.malignancy is None else f", score {region.malignancy:.2f}"
    return f"{rank}. {region.artifact or region.kind}{score}, {region.diameter_mm:.1f} mm"


def _hot_spot(slide: Slide, region: Region) -> Pixels:
    assert slide.pixel_size
    sides_px = np.ceil(np.divide(HOT_SPOT_UM, slide.pixel_size))
    box = Box(*np.concatenate([region.hot_spot_px - sides_px / 2, sides_px]).astype(int).tolist())
    return slide.read(box, WIDTH_PX // HOT_SPOTS, WIDTH_PX // HOT_SPOTS).pixels


def _words(paragraphs: list[str]) -> Image.Image:
    lines = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, LINE_LETTERS)]
    band = Image.new("RGB", (WIDTH_PX, 2 * MARGIN_PX + LINE_PX * len(lines)), "white")
    for number, line in enumerate(lines):
        _write(band, MARGIN_PX, MARGIN_PX + LINE_PX * number, line)
    return band


def _row(pictures: dict[str, Pixels], columns: int, max_height_px: int) -> Image.Image:
    """Each picture stands under its caption."""
    column_px = (WIDTH_PX - MARGIN_PX) // columns
    fitted = [
        ImageOps.contain(Image.fromarray(one), (column_px - MARGIN_PX, max_height_px)) for one in pictures.values()
    ]
    band = Image.new("RGB", (WIDTH_PX, LINE_PX + max(one.height for one in fitted) + MARGIN_PX), "white")
    for number, (caption, picture) in enumerate(zip(pictures, fitted, strict=True)):
        _write(band, MARGIN_PX + number * column_px, 0, caption)
        band.paste(picture, (MARGIN_PX + number * column_px, LINE_PX))
    return band


def _write(band: Image.Image, x: int, y: int, words: str) -> None:
    # Pillow's own font has little more than ASCII.
    plain = unicodedata.normalize("NFKD", words.replace("µ", "u").replace("×", "x"))
    letters = "".join(letter for letter in plain if not unicodedata.combining(letter))
    ImageDraw.Draw(band).text((x, y), letters, "black", ImageFont.load_default(TEXT_PX))
