"""Draws tissue-like pictures: orderly glands for normal, sheets of large nuclei for a lesion. None is real."""

import math
from pathlib import Path

import cv2
import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.export.pictures import jpeg, png
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.collage import Collage, Ellipse

MPP = 1.0
CELL_PX = 288
CELLS_PER_FIELD = 2
PICTURES_PER_KIND = 12
STROMA, CYTOPLASM, NUCLEUS, LUMEN = (232, 168, 202), (204, 134, 188), (88, 48, 138), (243, 238, 244)
PATIENT_COUNT, FIELDS_PER_PATIENT = 20, 6
TISSUE = "synthetic tissue"
VALIDATION_PATIENTS = 18


def draw_tissue(random: np.random.Generator, tint: Floats, *, lesion: bool) -> Pixels:
    fibers = cv2.resize(
        random.normal(0, 7, (CELL_PX // 6, CELL_PX // 14)), (CELL_PX, CELL_PX), interpolation=cv2.INTER_CUBIC
    )
    picture = (
        (np.array(CYTOPLASM if lesion else STROMA) + fibers[..., None] * [0.6, 1.4, 0.9]).clip(0, 255).astype(np.uint8)
    )

    def blob(x: float, y: float, radius: float, color: tuple[int, int, int]) -> None:
        axes = (2 * radius * random.uniform(1, 1.4), 2 * radius)
        shade = (np.array(color) + random.normal(0, 7)).tolist()
        cv2.ellipse(picture, ((float(x), float(y)), axes, random.uniform(0, 180)), shade, cv2.FILLED, cv2.LINE_AA)

    for x, y in random.uniform(0, CELL_PX, (random.integers(230, 300) if lesion else random.integers(40, 70), 2)):
        blob(x, y, random.uniform(3.5, 7) if lesion else 2, NUCLEUS)
    for row, column in np.ndindex(0 if lesion else 2, 2):
        radius = random.uniform(22, 34)
        x, y = (np.array([column, row]) + 0.5) * CELL_PX / 2 + random.uniform(-24, 24, 2)
        blob(x, y, radius + 6, CYTOPLASM)
        blob(x, y, radius * 0.55, LUMEN)
        for angle in np.linspace(0, math.tau, int(radius * 0.7), endpoint=False):
            blob(x + radius * math.cos(angle), y + radius * math.sin(angle), 2.8, NUCLEUS)
    return (picture + tint + random.normal(0, 3, (CELL_PX, CELL_PX, 1))).clip(0, 255).astype(np.uint8)  # type: ignore[no-any-return]


def synthetic_slide(
    seed: int,
    *,
    lesion: bool,
    width_px: int = 5200,
    height_px: int = 3600,
    mpp: float = MPP,
    variety: int = PICTURES_PER_KIND,
) -> Collage:
    """Two pieces of tissue on glass. The lesion, about 1.3 mm², lies at the center of the first outline."""
    random = np.random.default_rng(seed)
    tint, cell_px = _tint(random), round(CELL_PX * MPP / mpp)
    pictures = [draw_tissue(random, tint, lesion=kind) for kind in (False, True) for _ in range(variety)]
    layout = random.integers(variety, size=(-(-height_px // cell_px), -(-width_px // cell_px)))
    main = Ellipse(0.38 * width_px, 0.52 * height_px, 0.3 * width_px, 0.39 * height_px)
    if lesion:
        row, column = (max(round(center / cell_px) - 2, 0) for center in (main.y_px, main.x_px))
        layout[row : row + 4, column : column + 4] += variety
    outlines = [main, Ellipse(0.83 * width_px, 0.36 * height_px, 0.11 * width_px, 0.22 * height_px)]
    resized = [np.asarray(cv2.resize(picture, (cell_px, cell_px)), np.uint8) for picture in pictures]
    return Collage(resized, layout, width_px, height_px, PixelSize(mpp, mpp), outlines=outlines)


def synthetic_field(seed: int, *, lesion: bool, at_edge: bool = False, mixed: bool = False) -> Pixels:
    random = np.random.default_rng(seed)
    tint, count, side_px = _tint(random), CELLS_PER_FIELD + 1, CELLS_PER_FIELD * CELL_PX
    pictures = [
        draw_tissue(random, tint, lesion=lesion and not (mixed and random.random() < 0.35)) for _ in range(count**2)
    ]
    collage = Collage(pictures, np.arange(count**2).reshape(count, count), side_px, side_px, PixelSize(MPP, MPP))
    x, y = random.integers(CELL_PX, size=2).tolist()
    if at_edge:
        angle, radius = random.uniform(0, math.tau), 2 * side_px
        distance = radius - random.uniform(-0.4, 0.3) * side_px
        center = x + side_px / 2 + distance * math.cos(angle), y + side_px / 2 + distance * math.sin(angle)
        collage.outlines = [Ellipse(*center, radius, radius)]
    return collage.read(Box(x, y, side_px, side_px), side_px, side_px).pixels


def write_training_set(folder: Path) -> Path:
    """Returns the manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["path,label,patient,mpp"]
    for patient, number in np.ndindex(PATIENT_COUNT, FIELDS_PER_PATIENT):
        lesion, seed = patient % 2 == 1, 10_000 + patient * FIELDS_PER_PATIENT + number
        field = synthetic_field(
            seed, lesion=lesion, at_edge=number % 3 == 1 or (number % 3 == 2 and not lesion), mixed=number % 3 == 2
        )
        name, content = (f"{seed}.jpg", jpeg(field, 90)) if number % 2 else (f"{seed}.png", png(field))
        (folder / name).write_bytes(content)
        lines.append(f"{name},{'malignant' if lesion else 'normal'},synthetic-{patient},{MPP}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder / "manifest.csv"


def write_validation_set(folder: Path) -> Path:
    """One small slide for each of some other patients. Returns the manifest."""
    folder.mkdir(parents=True, exist_ok=True)
    lines, side_px = ["path,label,patient,mpp"], 2200
    for patient in range(VALIDATION_PATIENTS):
        lesion = patient % 2 == 1
        slide = synthetic_slide(20_000 + patient, lesion=lesion, width_px=side_px, height_px=side_px, variety=3)
        pixels = slide.read(Box(0, 0, side_px, side_px), side_px // 2, side_px // 2).pixels
        (folder / f"{patient}.jpg").write_bytes(jpeg(pixels, 90))
        lines.append(f"{patient}.jpg,{'malignant' if lesion else 'normal'},diagnosed-{patient},{2 * MPP}")
    (folder / "manifest.csv").write_text("\n".join(lines) + "\n")
    return folder / "manifest.csv"


def _tint(random: np.random.Generator) -> Floats:
    return random.uniform(-7, 7, 3)
