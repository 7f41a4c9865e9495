"""The models and slides that the speed benchmarks work on. Each is made once."""

import csv
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import DATA, bach_rows, mosaic
from dicom_io.writing.images import Subject, write_slide
from pipeline.training.data.manifest import read_manifest
from tests.support.service import histogate

PAPER_MPP = 0.65


@dataclass(frozen=True)
class Workbench:
    folder: Path
    wsinfer_python: Path | None = None

    def scratch(self):
        self.folder.mkdir(exist_ok=True)
        return Path(tempfile.mkdtemp(dir=self.folder))

    @contextmanager
    def passing(self):
        """A folder that is removed after use."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            yield Path(name)

    def once(self, name, make):
        if not (path := self.folder / name).exists():
            make(unfinished := self.scratch() / name)
            unfinished.rename(path)
        return path

    def model(self, preset):
        """Trained on few images: the size of the SVM hardly shows in the time."""
        if preset == "default":
            rows = bach_rows()[::3]
        else:
            own_scale = (row for row in read_manifest(DATA / "breakhis/manifest.csv") if row.mpp == PAPER_MPP)
            rows = list({row.patient: row for row in own_scale}.values())

        def train(out):
            with (manifest := out.with_suffix(".csv")).open("w", newline="") as file:
                columns = ("path", "label", "patient", "mpp")
                csv.writer(file).writerows([columns, *([getattr(row, name) for name in columns] for row in rows)])
            histogate("train", manifest, "--preset", preset, "--out", out)

        return self.once(preset, train)

    def slide(self, area_mm2, seed=0, mpp=0.5):
        """A JPEG pyramid of fields that the default model was not trained on."""
        return self.once(
            f"slide-{area_mm2}-{seed}-{mpp}",
            lambda out: write_slide(mosaic(bach_rows()[1::6], area_mm2, seed, mpp=mpp)[0], Subject(f"P-{seed}"), out),
        )
