"""An encoder's folder appears whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pipeline.errors import ModelError
from pipeline.model.encoder_files import ENCODER_CARD_FILE, ENCODER_FILES


def check_destination(folder: Path, *, replace: bool) -> None:
    names = {path.name for path in folder.iterdir()} if folder.exists() else set()
    if names and not (ENCODER_CARD_FILE in names and names <= set(ENCODER_FILES)):
        raise ModelError(f"{folder} holds other files. Give the encoder a folder of its own.")
    if names and not replace:
        raise ModelError(f"{folder} holds an encoder already. Give another folder, or --replace.")


@contextmanager
def staged(folder: Path, *, replace: bool) -> Iterator[Path]:
    """Yields a new folder, which takes the place of `folder` if no error is raised."""
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        new.mkdir()
        yield new
        check_destination(folder, replace=replace)
        try:
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
