"""The Pathology Atlas's slides at full size, read tile by tile from git clones of their Deep Zoom pyramids."""

import csv
import math
import re
import subprocess
import threading
from contextlib import contextmanager

import cv2
import numpy as np

from benchmarks.common import DATA
from pipeline.slides.protocol import PixelSize
from pipeline.slides.vendors.pyramid import GridLevel, TiledSlide

LEVEL_COUNT = 8


def atlas_rows():
    with (DATA / "atlas/slides.csv").open() as listing:
        return list(csv.DictReader(listing))


@contextmanager
def open_atlas_slide(clones, row):
    """`clones` holds each repository as OWNER+NAME or OWNER+NAME/repo."""
    clone, lock = clones / row["repo"].replace("/", "+"), threading.Lock()
    command = ["git", "-C", clone / "repo" if (clone / "repo").exists() else clone]
    # Asked by path, git would search a folder of 100,000 tiles anew for each.
    listing = subprocess.check_output(
        [*command, "ls-tree", "-r", row["commit"], f"{row['image']}.dzi", f"{row['image']}_files"], text=True
    )
    blobs = {path: entry.split()[2] for entry, path in (line.split("\t") for line in listing.splitlines())}
    with subprocess.Popen([*command, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as git:

        def read(suffix):
            with lock:
                git.stdin.write(f"{blobs[row['image'] + suffix]}\n".encode())
                git.stdin.flush()
                return git.stdout.read(int(git.stdout.readline().split()[2]) + 1)[:-1]

        stated = dict(re.findall(r'(\w+)="(\w+)"', read(".dzi").decode()))
        levels = [DeepZoomLevel(read, stated, halvings) for halvings in range(LEVEL_COUNT)]
        yield TiledSlide(levels, PixelSize(float(row["mpp"]), float(row["mpp"])), None)


class DeepZoomLevel(GridLevel):
    def __init__(self, read, stated, halvings):
        width_px, height_px, side_px = (int(stated[name]) for name in ("Width", "Height", "TileSize"))
        super().__init__((-(-width_px >> halvings), -(-height_px >> halvings)), (side_px, side_px), 2**halvings)
        self._read, self._format, self._overlap_px = read, stated["Format"], int(stated["Overlap"])
        self._number = math.ceil(math.log2(max(width_px, height_px))) - halvings

    def decode(self, tile):
        row, column = divmod(tile, self.columns)
        data = self._read(f"_files/{self._number}/{column}_{row}.{self._format}")
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
        top, left = self._overlap_px * (row > 0), self._overlap_px * (column > 0)
        return pixels[top : top + self.tile_height_px, left : left + self.tile_width_px]
