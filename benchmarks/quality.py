"""Scan quality on the Pathology Atlas's slides at full size, and on real pen marks. docs/quality.md explains it."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import histoqc_peer
from benchmarks.atlas import atlas_rows, open_atlas_slide
from benchmarks.common import DATA, compare, line, print_hardware, timed_s
from benchmarks.contact_sheet import marked, write_sheets
from benchmarks.defocus import Defocused, disk_over
from pipeline.analysis import thread_pool
from pipeline.encoders.runtime import usable_cores
from pipeline.quality import ScanQuality
from pipeline.slides.files import open_file
from pipeline.tissue.quality import check_quality
from pipeline.tissue.survey import survey

BLURRED_SHARE, SIGMA_UM, PEN_MARKS_MPP = 0.1, 1, 25
# It has a marker's dot in its corner.
SHOWS_INK = {"ischemia-gangrenous-cholecystitis-HE"}


class Outcome(NamedTuple):
    name: str
    is_he: bool
    as_scanned: ScanQuality
    is_flagged_when_blurred: bool
    dice: float


def examine(slide, pool):
    surveyed = survey(slide, None, pool, lambda: None)
    return surveyed, check_quality(slide, surveyed, pool, lambda: None)


def try_slide(clones, row, seed, pool):
    """Also returns the picture for the contact sheet."""
    with open_atlas_slide(clones, row) as slide:
        started = time.process_time()
        surveyed, maps = examine(slide, pool)
        cpu_s, disk = time.process_time() - started, disk_over(maps.tissue, BLURRED_SHARE, seed)
        # So slight a blur does not show on the survey, which is therefore used again.
        spoiled = check_quality(Defocused(slide, disk, SIGMA_UM), surveyed, pool, lambda: None)
    truth, found = disk & maps.tissue, maps.summary
    dice = float(2 * (truth & spoiled.blurred).sum() / (truth.sum() + spoiled.blurred.sum()))
    outcome = Outcome(row["name"], row["stain"] == "H&E", found, spoiled.summary.needs_rescan, dice)
    areas_mm2 = found.tissue_mm2, found.blurred_mm2, found.folded_mm2, found.inked_mm2
    line(
        outcome.name,
        *areas_mm2,
        found.looks_like_he,
        outcome.is_flagged_when_blurred,
        dice,
        cpu_s,
        found.rescan_reason or "",
    )
    return outcome, (outcome.name, marked(surveyed.pixels, maps))


def of(flags):
    return f"{sum(flags)} of {len(flags)}"


MEASURES = {
    "Rescan requests": lambda some: of([one.as_scanned.needs_rescan for one in some]),
    "Flagged with a tenth blurred": lambda some: of([one.is_flagged_when_blurred for one in some]),
    "Dice of the blur, mean": lambda some: float(np.mean([one.dice for one in some])),
    "Dice of 0.8 or more": lambda some: of([one.dice >= 0.8 for one in some]),
    "H&E called H&E": lambda some: of([one.as_scanned.looks_like_he is True for one in some if one.is_he]),
    "Others called H&E": lambda some: of([one.as_scanned.looks_like_he is not False for one in some if not one.is_he]),
    "Ink on slides that show none": lambda some: of(
        [one.as_scanned.inked_mm2 > 0 for one in some if one.name not in SHOWS_INK]
    ),
}


def measure_atlas(clones, sheets, pool):
    rows = atlas_rows()
    tuning_cases = sorted({row["patient"] for row in rows})[::2]
    halves, pictures = ([], []), []
    line("Slide", "Tissue mm²", "Blurred", "Folded", "Inked", "H&E", "Blur flagged", "Dice", "CPU s", "Rescan")
    for seed, row in enumerate(rows):
        outcome, picture = try_slide(clones, row, seed, pool)
        halves[row["patient"] not in tuning_cases].append(outcome)
        pictures.append(picture)
    line("Measure", "Cases that set the thresholds", "Other cases")
    for name, measure in MEASURES.items():
        line(name, *map(measure, halves))
    has_ink = []
    for path in sorted((DATA / "pen-marks").glob("*.jpg")):
        surveyed, maps = examine(open_file(path, PEN_MARKS_MPP), pool)
        has_ink.append(maps.summary.inked_mm2 > 0)
        pictures.append((path.name, marked(surveyed.pixels, maps)))
    line("Ink on pen-marked thumbnails", of(has_ink), "")
    if sheets:
        write_sheets(pictures, sheets)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clones", type=Path, metavar="DIR", help="git clones of the atlas, each as OWNER+NAME")
    parser.add_argument("--sheets", type=Path, metavar="DIR", help="where to write the contact sheets")
    parser.add_argument("--time", type=Path, nargs="+", default=[], metavar="FILE", help="slides to time")
    parser.add_argument("--histoqc", type=Path, metavar="PYTHON", help="the Python of an environment with HistoQC")
    options = parser.parse_args()
    print_hardware()
    with thread_pool(usable_cores()) as pool:
        if options.clones:
            measure_atlas(options.clones, options.sheets, pool)
        for path in options.time:
            ours_s = timed_s(lambda path=path: examine(open_file(path, None), pool))
            if options.histoqc:
                theirs_s = histoqc_peer.run_s(options.histoqc, path, open_file(path, None).pixel_size.x_um)
                compare(path.name, ours_s, "HistoQC", theirs_s, "s", "under 3 s")
            else:
                line(path.name, ours_s, "s")


if __name__ == "__main__":
    main()
