"""Which scanner made an image, as far as its file says."""

import html
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pipeline.errors import UnreadableError
from pipeline.slides.files import TIFF_SIGNATURES

# As DICOM's long strings.
MAX_NAME_LENGTH = 64
# wsidicomizer has written "Unkown".
PLACEHOLDERS = {"", "0", "-", "unknown", "unkown", "none", "n/a", "na", "undefined", "not specified"}
HAMAMATSU_SERIAL_NUMBER_TAG = 65442
# Each format's maker, model and serial number, in the text that it keeps with its first page. A maker is taken
# from the format alone only where other makers' scanners do not write that format too.
VENDOR_PATTERNS = (
    (
        r"^(Aperio).*\|\s*(?:ScanScope ID|ScannerType)\b",
        r"\|\s*ScannerType\s*=([^|;]*)",
        r"\|\s*ScanScope ID\s*=([^|;]*)",
    ),
    tuple(
        rf'Name="DICOM_{name}"[^>]*>([^<]*)'
        for name in ("MANUFACTURER", "MANUFACTURERS_MODEL_NAME", "DEVICE_SERIAL_NUMBER")
    ),
    tuple(rf'<(?:\w+:)?Microscope\b[^>]*\b{name}="([^"]*)' for name in ("Manufacturer", "Model", "SerialNumber")),
    (r'<device model="(Leica)', r'<device model="(?:Leica )?([^";]*)', None),
    (
        r'ScannerModel="(VENTANA)',
        r'<iScan\b[^>]*\bScannerModel="(?:VENTANA )?([^"]*)',
        r'<iScan\b[^>]*\bUnitNumber="([^"]*)',
    ),
    (None, r"SCANNER_HARDWARE_VERSION *=([^\r\n]*)", r"SCANNER_HARDWARE_ID *=([^\r\n]*)"),
)


class Scanner(NamedTuple):
    """What is not stated is empty."""

    maker: str = ""
    model: str = ""
    serial_number: str = ""

    @classmethod
    def stated_as(cls, *names: str) -> "Scanner":
        tidied = (" ".join(re.sub(r"[\\\x00-\x1f\x7f]", " ", name).split())[:MAX_NAME_LENGTH] for name in names)
        return cls(*("" if name.casefold() in PLACEHOLDERS else name for name in tidied))

    @property
    def name(self) -> str | None:
        return ", ".join(filter(None, self)) or None


def scanner_of_file(path: Path) -> Scanner:
    """Of a file that opens as a slide. PNG and JPEG name none."""
    with suppress(OSError, UnreadableError):
        if path.suffix == ".mrxs":
            return _in_text((path.with_suffix("") / "Slidedat.ini").read_text("utf-8-sig", errors="replace"))
        with path.open("rb") as file:
            if file.read(4) in TIFF_SIGNATURES:
                return _of_tiff(path)
    return Scanner()


def _of_tiff(path: Path) -> Scanner:
    # Loaded only for the files that need it, which keeps other commands quick to start.
    from pipeline.slides.vendors.tiff_checks import whole_tiff

    with whole_tiff(path) as tiff:
        page = tiff.pages.first
        maker, model, serial_number, xmp = (
            _as_text(page.tags.valueof(tag, "")) for tag in ("Make", "Model", HAMAMATSU_SERIAL_NUMBER_TAG, "XMP")
        )
        tagged = Scanner.stated_as(maker, model, serial_number if tiff.is_ndpi else "")
        described = _in_text(f"{page.description}|{xmp}")
    return Scanner(*(one or other for one, other in zip(tagged, described, strict=True)))


def _in_text(text: str) -> Scanner:
    for patterns in VENDOR_PATTERNS:
        matches = (re.search(pattern, text, re.DOTALL) if pattern else None for pattern in patterns)
        if (scanner := Scanner.stated_as(*(html.unescape(match[1]) if match else "" for match in matches))).name:
            return scanner
    return Scanner()


def _as_text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)
