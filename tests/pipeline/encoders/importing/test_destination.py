import pytest

from pipeline.encoders.importing.destination import check_destination, staged
from pipeline.errors import ModelError


@pytest.fixture
def earlier(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/encoder.json").write_text("earlier")
    return tmp_path / "out"


def test_an_encoder_is_not_replaced_unasked(earlier):
    with pytest.raises(ModelError, match="--replace"):
        check_destination(earlier, replace=False)


def test_a_bundle_is_never_replaced(earlier):
    (earlier / "card.json").touch()
    with pytest.raises(ModelError, match="holds other files"):
        check_destination(earlier, replace=True)


def test_an_encoder_is_replaced_when_asked(earlier):
    with staged(earlier, replace=True) as folder:
        (folder / "encoder.json").write_text("new")
    assert (earlier / "encoder.json").read_text() == "new"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_an_interrupted_import_keeps_the_earlier_encoder(earlier):
    with pytest.raises(KeyboardInterrupt), staged(earlier, replace=True):
        raise KeyboardInterrupt
    assert (earlier / "encoder.json").read_text() == "earlier"
    assert list(earlier.parent.iterdir()) == [earlier]


def test_files_that_arrive_during_the_import_are_kept(tmp_path):
    with pytest.raises(ModelError, match="holds other files"), staged(tmp_path / "out", replace=False):
        (tmp_path / "out/notes").mkdir(parents=True)
    assert (tmp_path / "out/notes").exists()
