"""The BreaKHis and Kather data sets, laid out as their authors publish them."""

import re
from pathlib import Path

from pipeline.errors import TrainingError
from pipeline.model.card import Label
from pipeline.slides.stills import SUFFIXES
from pipeline.training.data.manifest import LabHabits, Row, read_manifest

BREAKHIS_NAME = re.compile(r"SOB_(?P<label>[BM])_(?P<subtype>[A-Z]+)-\d+-(?P<case>\d+)[A-Za-z]*-(?P<zoom>\d+)-\d+")
# Estimated from the size of nuclei. The published values are about 3.3 times too small.
BREAKHIS_MPP = {40: 1.63, 100: 0.65, 200: 0.33, 400: 0.16}
KATHER_CLASSES = ("TUMOR", "STROMA", "COMPLEX", "LYMPHO", "DEBRIS", "MUCOSA", "ADIPOSE", "EMPTY")


def read_rows(
    source: Path,
    *,
    magnification: int | None = None,
    fold: Path | None = None,
    side: str = "train",
    habits: LabHabits | None = None,
) -> list[Row]:
    """From a manifest or a BreaKHis folder. `fold` is an official fold file, and `side` its train or test part."""
    rows = _breakhis_rows(source) if source.is_dir() else read_manifest(source, habits)
    if magnification:
        rows = [
            row for row in rows if (name := BREAKHIS_NAME.match(row.path.stem)) and int(name["zoom"]) == magnification
        ]
    if fold:
        stems = _fold_stems(fold, side)
        rows = [row for row in rows if row.path.stem in stems]
    if not rows:
        wanted = " of that magnification or fold" if magnification or fold else ". Name the manifest's CSV file instead"
        raise TrainingError(f"{source} has no BreaKHis images{wanted}.")
    return rows


def kather_tiles(folder: Path) -> list[list[Path]]:
    """The tiles of each class, in the order of KATHER_CLASSES."""
    files = _images(folder)
    classes = [[path for path in files if path.parent.name.upper().endswith(name)] for name in KATHER_CLASSES]
    if not all(classes):
        raise TrainingError(f"{folder} does not hold Kather's eight folders, 01_TUMOR to 08_EMPTY.")
    return classes


def _images(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("[!.]*") if path.suffix.lower() in SUFFIXES)


def _breakhis_rows(folder: Path) -> list[Row]:
    named = ((path, BREAKHIS_NAME.fullmatch(path.stem)) for path in sorted(_images(folder), key=lambda path: path.name))
    return [
        Row(
            path.name,
            path,
            Label.MALIGNANT if name["label"] == "M" else Label.BENIGN,
            name["case"],
            name["subtype"].casefold(),
            BREAKHIS_MPP.get(int(name["zoom"])),
        )
        for path, name in named
        if name
    ]


def _fold_stems(fold: Path, side: str) -> set[str]:
    try:
        lines = [line.strip().split("|") for line in fold.read_text("utf-8-sig").splitlines()]
    except (OSError, UnicodeDecodeError) as error:
        raise TrainingError(f"Cannot read {fold} as a BreaKHis fold file.") from error
    return {Path(cells[0]).stem for cells in lines if cells[-1].strip().lower() == side}
