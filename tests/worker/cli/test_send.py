"""`send`, to a real DICOM receiver."""

import pydicom
import pytest
from PIL import Image
from pydicom import uid
from pynetdicom import AE, evt

from dicom_io import specimen
from dicom_io.writing.images import Subject, write_slide
from pipeline.errors import HistogateError
from tests.support import slide_files
from tests.support.service import invoke
from tests.support.slides import SMALL
from tests.support.waiting import free_port

OUT_OF_SPACE = 0xA700


class Receiver:
    def __init__(self):
        self.port, self.received, self.status = free_port(), [], 0

    def store(self, event):
        self.received.append(pydicom.dcmread(event.dataset_path))
        return self.status

    def send(self, *arguments):
        return invoke("send", *arguments, "--to", f"ANY@127.0.0.1:{self.port}")


@pytest.fixture
def receiver():
    receiver, entity = Receiver(), AE()
    for sop_class in (uid.VLWholeSlideMicroscopyImageStorage, uid.VLMicroscopicImageStorage):
        entity.add_supported_context(sop_class, uid.AllTransferSyntaxes)
    entity.start_server(("127.0.0.1", receiver.port), block=False, evt_handlers=[(evt.EVT_C_STORE, receiver.store)])
    yield receiver
    entity.shutdown()


@pytest.fixture
def images(tmp_path):
    for name in ("left.png", "right.jpg"):
        Image.fromarray(slide_files.PICTURE[:64, :64]).save(tmp_path / name)
    return tmp_path


def test_images_are_named_by_their_files_and_share_no_identity(receiver, images):
    receiver.send(images)
    assert [image.ContainerIdentifier for image in receiver.received] == ["left", "right"]
    assert len({image.StudyInstanceUID for image in receiver.received}) == 2
    assert {image.PatientID for image in receiver.received} == {""}


@pytest.mark.parametrize("option", ["--patient-id", "--accession", "--study-uid"])
def test_images_that_belong_together_share_a_study(receiver, images, option):
    receiver.send(images, option, "1.2")
    first, second = receiver.received
    assert first.StudyInstanceUID == second.StudyInstanceUID


def test_a_slide_goes_with_its_largest_level_first_and_the_users_words(receiver, tmp_path):
    slide_files.mrxs(tmp_path / "a.mrxs")
    done = receiver.send(tmp_path, "--tissue", " colon ", "--stain", "H&E", "--barcode", "B 1")
    assert "Sent 1 of 1 files.\n" in done.stderr
    assert [level.TotalPixelMatrixColumns for level in receiver.received] == [1280, 640]
    for level in receiver.received:
        assert specimen.body_parts(level) == ["colon"]
        assert specimen.stains(level) == ["H&E"]
        assert level.ContainerIdentifier == "B 1"


def test_no_smaller_level_follows_one_that_was_not_stored(receiver, tmp_path):
    receiver.status = OUT_OF_SPACE
    with pytest.raises(HistogateError, match="out of space"):
        receiver.send(slide_files.svs(tmp_path / "a.svs"))
    assert len(receiver.received) == 1


def test_bad_files_get_their_reasons_and_the_others_are_sent(receiver, images):
    (images / "cut.svs").write_bytes(slide_files.svs(images / "middle.svs").read_bytes()[:50_000])
    (images / "other.czi").write_bytes(b"ZISRAWFILE")
    done = receiver.send(images)
    assert done.exit_code == 1
    assert "cut.svs: The file is cut short" in done.stderr
    assert "other.czi: The Zeiss CZI format is not supported" in done.stderr
    assert [image.ContainerIdentifier for image in receiver.received] == ["left", "middle", "middle", "right"]


def test_a_dicom_file_gains_only_what_it_does_not_state(receiver, tmp_path):
    (path,) = write_slide(SMALL, Subject("P", "Müller^Jörg", container_id="OWN", stain="PAS"), tmp_path, [4])
    before = path.read_bytes()
    done = receiver.send(path, "--tissue", "Dünndarm", "--stain", "H&E", "--barcode", "own")
    (sent,), original = receiver.received, pydicom.dcmread(path)
    assert specimen.body_parts(sent) == ["Dünndarm"]
    del sent.SpecimenDescriptionSequence[0].PrimaryAnatomicStructureSequence
    assert list(sent) == list(original)
    assert "another stain than --stain" in done.stderr
    assert "--barcode" not in done.stderr
    assert path.read_bytes() == before


def test_options_that_dicom_files_do_not_take_are_named(receiver, tmp_path):
    write_slide(SMALL, Subject("OWN"), tmp_path, [16])
    assert "DICOM files keep their own patient" in receiver.send(tmp_path, "--patient-id", "OTHER").stderr
    assert receiver.received[0].PatientID == "OWN"


@pytest.mark.parametrize("option", ["--tissue", "--stain", "--barcode"])
def test_words_that_dicom_cannot_hold_are_refused(receiver, images, option):
    with pytest.raises(HistogateError, match=f"{option} at most 64 characters, and no backslash"):
        receiver.send(images, option, "a\\b")


def test_half_copied_files_are_not_sent_and_the_others_are(receiver, images):
    (level,) = write_slide(SMALL, Subject("P"), images, [4])
    level.write_bytes(level.read_bytes()[:-5000])
    content = slide_files.plain(images / "a.tif", factors=[1]).read_bytes()
    (images / "a.tif").write_bytes(content[:50_000].ljust(len(content), b"\0"))
    done = receiver.send(images)
    assert done.stderr.count("The file is cut short") == 2
    assert [image.ContainerIdentifier for image in receiver.received] == ["left", "right"]


def test_a_label_image_beside_its_slide_stays_behind(receiver, tmp_path):
    slide_files.svs(tmp_path / "a.svs")
    for name in ("a_label.jpg", "a.svs.Macro.png", "b_overview.png"):
        Image.fromarray(slide_files.LABEL).save(tmp_path / name)
    assert "Left out 2 that are labels" in receiver.send(*tmp_path.iterdir()).stderr
    assert {image.ContainerIdentifier for image in receiver.received} == {"a", "b_overview"}
