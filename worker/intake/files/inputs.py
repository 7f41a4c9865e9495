"""Turns the files and folders that a user names into slides."""

import filecmp
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from dicom_io.header import Identity, Instance, describe, identity, is_dicom, read_whole_header
from dicom_io.reading.reader import open_scan
from dicom_io.reading.scans import Scan, gather
from pipeline.errors import HistogateError, NotAnalyzableError, UnreadableError
from pipeline.slides.files import companions, is_image_file, label_images, open_file, refuse_unfinished
from pipeline.slides.protocol import Slide
from worker.intake.files.input_names import distinct_names

NOT_AN_IMAGE = "The file is not DICOM, PNG, JPEG, TIFF or a scanner's slide file, or is cut short at its very start."
LABEL_IMAGE = "By its name, the file is the label or overview of the slide beside it."

__all__ = [
    "NOT_AN_IMAGE",
    "ScanFiles",
    "companions",
    "find_inputs",
    "find_one",
    "input_names",
    "is_image_file",
    "list_files",
    "open_one",
]


@dataclass(frozen=True)
class ScanFiles:
    """One whole slide or still image, or a file that is neither."""

    path: Path
    scan: Scan | None = None
    problem: HistogateError | None = None

    def open(self, mpp: float | None) -> Slide:
        if self.problem:
            raise self.problem
        if self.scan:
            return open_scan(self.scan, mpp)
        refuse_unfinished(self.path)
        return open_file(self.path, mpp)


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Each file once, without those that are part of another."""
    files: dict[Path, Path] = {}
    for file in _visible_files(paths):
        files.setdefault(_place(file), file)
    parts = {_place(part) for file in files.values() for part in companions(file)}
    return [file for place, file in files.items() if place not in parts]


def _place(file: Path) -> Path:
    """The same however the path is spelled. A link under another name is a file of its own."""
    return file.parent.resolve() / file.name


def _visible_files(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if not path.exists():
            raise HistogateError(f"{path} does not exist.")
        inside = (file for file in sorted(path.rglob("*")) if file.is_file())
        visible = [file for file in inside if not any(part.startswith(".") for part in file.relative_to(path).parts)]
        if path.is_dir() and not visible:
            raise HistogateError(f"{path} holds no files.")
        yield from visible if path.is_dir() else [path]


def find_inputs(paths: Iterable[Path]) -> list[ScanFiles]:
    files, inputs = list_files(paths), []
    # For each study, its patients' instances.
    studies: dict[str, dict[Identity, list[Instance]]] = {}
    labels = label_images(files)
    for file in files:
        try:
            if file in labels:
                raise NotAnalyzableError(LABEL_IMAGE)
            if is_dicom(file):
                header = read_whole_header(file)
                who = identity(header)
                patients = studies.setdefault(who.study_uid, {})
                known = next(filter(who.is_same_patient, patients), who)
                patients.setdefault(known, []).append(describe(header, file))
            elif is_image_file(file):
                inputs.append(ScanFiles(file))
            else:
                kind = UnreadableError if file.suffix.lower() == ".dcm" else NotAnalyzableError
                raise kind(NOT_AN_IMAGE)
        except HistogateError as error:
            inputs.append(ScanFiles(file, problem=error))
        except OSError as error:
            inputs.append(ScanFiles(file, problem=UnreadableError(f"Cannot read the file: {error.strerror}.")))
    for instances in (own for patients in studies.values() for own in patients.values()):
        for version in _versions(instances):
            inputs += [
                ScanFiles((scan.levels[0].first if scan.levels else scan.instances[0]).path, scan)
                for scan in gather(version)
            ]
    order = {file: index for index, file in enumerate(files)}
    return sorted(inputs, key=lambda entry: order[entry.path])


def input_names(inputs: list[ScanFiles]) -> list[str]:
    """A DICOM slide that has a folder to itself is known by that folder, and not by the file of one level."""
    in_folder = Counter(entry.path.parent for entry in inputs if not entry.problem)

    def known_by(entry: ScanFiles) -> Path:
        folder, scan = entry.path.parent, entry.scan
        if not (scan and scan.is_whole_slide and in_folder[folder] == 1):
            return entry.path
        own_files = {instance.path for instance in scan.instances}
        is_shared = any(file.suffix == entry.path.suffix for file in set(folder.iterdir()) - own_files)
        return entry.path if is_shared else folder.resolve()

    return distinct_names([known_by(entry) for entry in inputs])


def open_one(path: Path, mpp: float | None) -> Slide:
    return find_one(path).open(mpp)


def find_one(path: Path) -> ScanFiles:
    """For a manifest's row: a file, or a folder with one slide."""
    inputs = find_inputs([path])
    damaged = [entry for entry in inputs if isinstance(entry.problem, UnreadableError)]
    if damaged and not any(entry.scan and entry.scan.is_whole_slide and entry.scan.levels for entry in inputs):
        # A photo that lies in the folder must not stand in for its damaged slide.
        return damaged[0]
    inputs = [entry for entry in inputs if not entry.problem] or inputs
    if len(inputs) > 1:
        raise UnreadableError(f"The folder holds {len(inputs)} images or slides, where one is expected.")
    return inputs[0]


def _versions(instances: list[Instance]) -> list[list[Instance]]:
    """Files that share a SOP Instance UID but differ are analyzed apart, never merged."""
    versions: list[dict[str, Instance]] = []
    for instance in instances:
        earlier = [version[instance.sop_instance_uid] for version in versions if instance.sop_instance_uid in version]
        if instance.is_whole_slide and any(filecmp.cmp(instance.path, other.path, shallow=False) for other in earlier):
            continue
        if len(earlier) == len(versions):
            versions.append({})
        versions[len(earlier)][instance.sop_instance_uid] = instance
    return [list(version.values()) for version in versions]
