"""Writes the colon model's two manifests: `python -m benchmarks.colon_data ATLAS OUT`."""

import csv
import sys
from pathlib import Path

from benchmarks.common import DATA

# Few harmless slides are of the colon. Those of its neighbors show the same wall, ulcers and lymphoid tissue.
GUT = ("colon", "appendix", "small intestine", "duodenum", "stomach", "gut, site not stated")
COLUMNS = ("path", "label", "patient", "subtype", "mpp")


def listed(folder):
    """The rows of a data set's manifest. Its name goes before each patient, so that no lab's own ID can match."""
    with (folder / "manifest.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    source = "atlas" if "organ" in rows[0] else folder.name
    return [row | {"path": folder.resolve() / row["path"], "patient": f"{source}-{row['patient']}"} for row in rows]


def write_manifests(atlas, out):
    slides = [row for row in listed(atlas) if row["stain"] == "H&E" and row["label"] != "unclear"]
    harmless_gut = [row for row in slides if row["organ"] in GUT and row["label"] != "malignant"]
    other_organs = [row for row in slides if row["organ"] not in GUT]
    for name, rows in (("colon", listed(DATA / "ebhi") + harmless_gut), ("other-organs", other_organs)):
        with (out / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(rows)


if __name__ == "__main__":
    write_manifests(*map(Path, sys.argv[1:]))
