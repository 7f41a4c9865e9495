"""Copies a DICOM file with the specimen details that its header lacks. The pixels are not touched."""

import shutil
from pathlib import Path

from pydicom import uid

from dicom_io import specimen
from dicom_io.header import IMAGE_CLASSES, parse_header, text
from dicom_io.product import UTF_8, encode
from dicom_io.writing.images import Subject
from dicom_io.writing.specimen import describe_specimen
from pipeline.errors import UnreadableError


def amend(path: Path, subject: Subject, copy: Path) -> tuple[Path, list[str]]:
    """The file to send, which is `copy` only if anything was added, and what the header already stated otherwise."""
    with path.open("rb") as file:
        header = parse_header(file)
        given = {"barcode": subject.container_id, "tissue": subject.tissue, "stain": subject.stain}
        stated = {
            "barcode": list(filter(None, [text(header, "ContainerIdentifier")])),
            "tissue": specimen.body_parts(header),
            "stain": specimen.stains(header),
        }
        added = {name: "" if stated[name] else words for name, words in given.items()}
        kept = [
            name
            for name, words in given.items()
            if words and stated[name] and words.casefold() not in map(str.casefold, stated[name])
        ]
        if not any(added.values()) or text(header, "SOPClassUID") not in IMAGE_CLASSES:
            return path, kept
        if text(header.file_meta, "TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            raise UnreadableError("Nothing can be added to a deflated file. Send it without these options.")
        try:
            if not "".join(added.values()).isascii():
                header.decode()
                header.SpecificCharacterSet = UTF_8
            describe_specimen(header, added["barcode"], added["tissue"], added["stain"])
            start = encode(header)
        except Exception as error:  # As in parse_header.
            raise UnreadableError("The header is too damaged to add to. Send it without these options.") from error
        with copy.open("wb") as amended:
            amended.write(start)
            shutil.copyfileobj(file, amended)
    return copy, kept
