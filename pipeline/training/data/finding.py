"""Finds the files that a lab's spreadsheet means, by their names."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pipeline.slides.files import companions, is_image_file, label_images

SEPARATOR = re.compile(r"[ ._-]")


@dataclass(frozen=True)
class SlideFolder:
    folder: Path

    def find(self, written: str) -> Path:
        """A path, or else the name of one slide anywhere in the folder, with or without its extension."""
        path = self.folder / written.replace("\\", "/")
        if path.exists() and not path.with_name(f"{path.name}.mrxs").exists():
            return path
        is_bare_name = path.parent == self.folder
        found = self._by_name.get(path.name.casefold(), []) if is_bare_name else []
        if len(found) > 1:
            raise ValueError(f"{len(found)} slides in {self.folder} are named {path.name}. Give the path of one")
        if not found:
            raise ValueError(f"{path} does not exist")
        return found[0]

    def find_case(self, accession: str) -> list[Path]:
        """24-0101 finds 24-0101.svs and 24-0101-A2.svs, and not 24-01012.svs."""
        if found := self._by_start.get(accession.casefold()):
            return found
        raise ValueError(f"no slide in {self.folder} has a name that starts with its accession")

    @cached_property
    def slides(self) -> list[Path]:
        """A folder of DICOM files is one slide."""
        inside = (path for path in self.folder.rglob("*") if path.is_file())
        files = {path for path in inside if not any(part[0] == "." for part in path.relative_to(self.folder).parts)}
        images = set(filter(is_image_file, files))
        images -= {part for image in images for part in companions(image)} | label_images(images)
        dicom = {path if path.parent == self.folder else path.parent for path in files if path.suffix.lower() == ".dcm"}
        return sorted(dicom | {image for image in images if image.parent not in dicom})

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for slide in self.slides:
            for name in {slide.name, slide.stem, slide.stem.removesuffix(".ome")}:
                found[name.casefold()].append(slide)
        return found

    @cached_property
    def _by_start(self) -> dict[str, list[Path]]:
        found = defaultdict(list)
        for slide in self.slides:
            name = slide.name.casefold()
            for end in (*(separator.start() for separator in SEPARATOR.finditer(name)), len(name)):
                found[name[:end]].append(slide)
        return found
