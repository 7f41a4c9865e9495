"""What happens to each of the soak's patients: what the scanner sends, and what the operator does about it."""

import random
import threading
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import pydicom
from pydicom import uid

from dicom_io.writing.images import Subject, wrap_still
from pipeline.errors import HistogateError
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field, synthetic_slide
from tests.support.service import json_lines
from tests.support.slides import SMALL, Level, save
from worker.storage.states import ACTIVE, FINAL

# Of so many patients, one has a slide, one a rescan, one a correction, and one is erased.
ROUND = 20


class Lab:
    """The scanner, the operator's terminal and the archive's log."""

    def __init__(self, site, archive):
        self.site, self.archive = site, archive
        # For each patient, when objects reached the archive, and from when on none may leave for it.
        self.arrivals, self.stopped_at = defaultdict(list), {}
        self._terminal = threading.Lock()
        archive.answer = lambda dataset: self.arrivals[dataset.PatientID].append(time.monotonic()) or 0

    def send(self, paths):
        """As a scanner does: again and again until it is acknowledged."""
        self.site.until(lambda: not self.site.send(*paths) or time.sleep(0.5), 300)

    def run(self, *command):
        with self._terminal:
            return self.site.run(*command)

    def records_of(self, patient):
        return json_lines(self.run("results", "--patient", patient, "--json").stdout)

    def wait_until_idle(self):
        def is_idle():
            time.sleep(1)
            slides, deliveries = self.site.rows("slides"), self.site.rows("deliveries")
            is_settled = all(row.status in FINAL and not row.unsettled for row in slides)
            return is_settled and not any(row.status in ACTIVE for row in deliveries)

        self.site.until(is_idle, 1200)


@dataclass
class Plain:
    patient: str
    first: list[Path]
    second: list[Path] = ()
    # So that the second step meets the first one queued, running, analyzed or delivered.
    pause_s: float = 0

    def finish(self, lab):
        """Nothing more happens."""

    def cited(self):
        """For each report that the patient must have, the images that it may cite."""
        return [_uids(self.first)]


class Rescan(Plain):
    def finish(self, lab):
        time.sleep(self.pause_s)
        lab.send(self.second)

    def cited(self):
        return [_uids(self.first), _uids(self.second)]


class Correction(Plain):
    """The image comes under a wrong patient first."""

    @property
    def wrong_patient(self):
        return f"WRONG-{self.patient}"

    def finish(self, lab):
        time.sleep(self.pause_s)
        lab.send(self.second)
        lab.stopped_at[self.wrong_patient] = time.monotonic()
        # The conflict stays open for a while.
        time.sleep(2 * self.pause_s + 2)
        (held,) = lab.records_of(self.patient)
        assert lab.run("pick", held["id"]).exit_code == 0


class Erasure(Plain):
    def finish(self, lab):
        time.sleep(self.pause_s)

        def erase():
            """A reader may hold it up, and the manual says to run it again."""
            try:
                return lab.run("erase", self.patient, "--yes").exit_code == 0
            except HistogateError as error:
                return str(error).startswith("No slide has") or time.sleep(1)

        lab.site.until(erase)
        lab.stopped_at[self.patient] = time.monotonic()


def write_stories(folder, count):
    field = StillImage(synthetic_field(0, lesion=False)[::2, ::2].copy(), PixelSize(2, 2))
    other = synthetic_slide(4, lesion=False, width_px=SMALL.width_px, height_px=SMALL.height_px)
    first, second = ([Level(slide, downsample=step) for step in (8, 2)] for slide in (SMALL, other))
    for number in range(count):
        patient, pause_s = f"P-{number:06}", random.Random(number).choice([0, 0, 1, 3, 6])
        series = {name: uid.generate_uid() for name in ("SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID")}
        own = {**series, "PatientID": patient}
        image = wrap_still(field, Subject(patient))
        match number % ROUND:
            case 0:
                yield Plain(patient, [level.copy(**own).save(folder) for level in first])
            case 5:
                scans = (
                    [level.copy(**own, AcquisitionDateTime=at).save(folder) for level in levels]
                    for levels, at in ((first, "20240101080000"), (second, "20240101090000"))
                )
                yield Rescan(patient, *scans, pause_s)
            case 10:
                story = Correction(patient, [], [save(image, folder / "corrected")], pause_s)
                image.PatientID = story.wrong_patient
                story.first.append(save(image, folder))
                yield story
            case 15:
                yield Erasure(patient, [save(image, folder)], pause_s=pause_s)
            case _:
                yield Plain(patient, [save(image, folder)])


def _uids(paths):
    return {pydicom.dcmread(path, stop_before_pixels=True).SOPInstanceUID for path in paths}
