"""A bundle is replaced whole or not at all."""

import errno
import shutil

import pytest

from pipeline.model.bundle import load_bundle, save_bundle
from pipeline.model.card import SHIPPED_MODELS, STARTER


def test_a_full_disk_leaves_the_bundle_that_was_to_be_replaced(tmp_path, monkeypatch):
    def write_half(path, **_arrays):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    folder, new = shutil.copytree(STARTER, tmp_path / "live"), load_bundle(SHIPPED_MODELS["colon"])
    monkeypatch.setattr("numpy.savez", write_half)
    with pytest.raises(OSError, match="No space"):
        save_bundle(folder, new.card, new.heads)
    assert load_bundle(folder).identity == load_bundle(STARTER).identity
