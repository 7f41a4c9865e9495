"""Lists a watched folder without opening any file."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime, time
from fnmatch import translate
from pathlib import Path

from pipeline.errors import HistogateError
from pipeline.slides.files import label_images
from worker.config.sections import Folder
from worker.intake.files.inputs import companions

# Hidden and unfinished files, the indexes of file servers, and what scanners write beside a slide.
IGNORED = (
    *(".*", "~*", "*~", "*.tmp", "*.temp", "*.part", "*.partial", "*.filepart", "*.crdownload", "*.lock", "*.lnk"),
    *("@eaDir", "#recycle", "#snapshot", "$RECYCLE.BIN", "System Volume Information", "lost+found", "DICOMDIR"),
    *("*.db", "*.ini", "*.dat", "*.ets", "*.xml", "*.json", "*.geojson", "*.ndpa", "*.txt", "*.csv", "*.log"),
    *("*.md5", "*.sha256", "*.pdf"),
)
WITH_COMPANIONS = (".mrxs", ".vsi")


@dataclass(frozen=True, slots=True)
class Found:
    """A file, together with any that belong to it."""

    # Within the folder. It is patient data.
    name: str
    # Any write, touch or rename changes it, and it tells nothing of the name.
    stamp: str
    size_bytes: int
    modified_s: float
    changed_s: float

    @property
    def shown_name(self) -> str:
        return os.fsencode(self.name).decode(errors="backslashreplace")


@dataclass
class Listing:
    files: list[Found] = field(default_factory=list)
    ignored: int = 0
    unreadable: int = 0

    @property
    def problem(self) -> str | None:
        if not self.unreadable:
            return None
        return f"{self.unreadable} of its subfolders or links cannot be read. Let the service's user read them."


def list_folder(folder: Folder) -> Listing:
    listing = Listing()
    ignored = re.compile("|".join(map(translate, (*IGNORED, *folder.ignore))), re.IGNORECASE)
    since_s = datetime.combine(folder.since, time()).timestamp() if folder.since else float("-inf")

    def walk(prefix: str) -> Iterator[Found]:
        with os.scandir(folder.path / prefix) as entries:
            for entry in entries:
                name = prefix + entry.name
                try:
                    if ignored.match(entry.name) or ignored.match(name):
                        listing.ignored += 1
                    elif entry.is_dir(follow_symlinks=False):
                        yield from walk(f"{name}/")
                    elif entry.is_file():
                        yield look_at(folder.path, name)
                    else:
                        listing.ignored += 1
                except FileNotFoundError:
                    continue
                except OSError:
                    listing.unreadable += 1

    try:
        files = list(walk(""))
    except OSError as error:
        raise HistogateError(f"Cannot read the folder: {error.strerror}.") from error
    # The other files of a slide lie in a subfolder, and are taken with it.
    parts = {
        str(part.relative_to(folder.path))
        for found in files
        if found.name.lower().endswith(WITH_COMPANIONS)
        for part in companions(folder.path / found.name)
    }
    parts |= {str(path) for path in label_images([Path(found.name) for found in files])}
    listing.files = [found for found in files if found.modified_s >= since_s and found.name not in parts]
    listing.ignored += len(files) - len(listing.files)
    return listing


def look_at(root: Path, name: str) -> Found:
    # Building a Path for each of many thousand files would take longer than asking the disk.
    others = other_files(root / name) if name.lower().endswith(WITH_COMPANIONS) else []
    states = [os.stat(f"{root}/{name}"), *map(Path.stat, others)]  # noqa: PTH116
    # Copying tools may set the modification time, but not the change time. Inodes do not survive a new mount.
    marks = ascii([name, *((state.st_size, state.st_mtime_ns, state.st_ctime_ns) for state in states)])
    return Found(
        name,
        hashlib.sha256(marks.encode()).hexdigest(),
        sum(state.st_size for state in states),
        max(state.st_mtime for state in states),
        max(state.st_ctime for state in states),
    )


def other_files(path: Path) -> list[Path]:
    """What a file manager leaves in a slide's subfolder does not make it another slide."""
    return [file for file in companions(path) if not file.name.lower().startswith((".", "thumbs.db", "desktop.ini"))]


def is_unchanged(root: Path, found: Found) -> bool:
    try:
        return look_at(root, found.name).stamp == found.stamp
    except OSError:
        return False
