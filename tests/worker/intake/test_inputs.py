"""What counts as one input, and by which name the user knows it."""

from pathlib import Path

import pytest
from PIL import Image

from dicom_io.product import encode
from dicom_io.writing.images import wrap_still, write_slide
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, PixelSize
from tests.support import slide_files
from tests.support.slides import SMALL, SUBJECT, Level
from worker.intake.files.input_names import distinct_names
from worker.intake.files.inputs import companions, find_inputs, input_names, open_one


def test_an_mrxs_and_its_folder_are_one_input(tmp_path):
    path = slide_files.mrxs(tmp_path / "case 1.2.mrxs")
    assert [entry.path for entry in find_inputs([tmp_path])] == [path]
    assert [entry.path for entry in find_inputs(sorted(tmp_path.iterdir()))] == [path]
    assert [file.name for file in companions(path)] == ["Data0000.dat", "Index.dat", "Slidedat.ini"]


@pytest.mark.parametrize(("mpp", "is_whole_slide"), [(0.5, False), (5, True)])
def test_a_dicom_still_image_over_two_square_millimeters_is_a_slide(tmp_path, mpp, is_whole_slide):
    image = StillImage(slide_files.PICTURE[:300, :300], PixelSize(mpp, mpp))
    (tmp_path / "a.dcm").write_bytes(encode(wrap_still(image, SUBJECT)))
    assert open_one(tmp_path, None).is_whole_slide == is_whole_slide


def test_a_manifests_folder_may_hold_a_slide_file(tmp_path):
    slide_files.mrxs(tmp_path / "a.mrxs")
    assert open_one(tmp_path, None).is_whole_slide


def test_a_dicom_file_that_is_cut_anywhere_in_its_header_is_cut_short(tmp_path):
    path = Level(downsample=16).save(tmp_path)
    content = path.read_bytes()
    for length in range(0, content.index(b"\xe0\x7f\x10\x00") + 40, 7):
        path.write_bytes(content[:length])
        with pytest.raises(UnreadableError, match="cut short"):
            read_a_pixel(path)


def read_a_pixel(path):
    return open_one(path, None).read(Box(0, 0, 1, 1), 1, 1)


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["a/one.svs", "a/two.ome.tif"], ["one", "two"]),
        (["x/a/scans/1.png", "x/b/scans/1.png", "x/b/scans/2.png"], ["a-1", "b-1", "2"]),
        (["a/1.png", "a/1.jpg"], ["1.png", "1.jpg"]),
        (["a/One.png", "a/one.png"], ["One.png", "one.png-2"]),
        (["a/1.2.840.1", "a/1.2.840.2"], ["1.2.840.1", "1.2.840.2"]),
        (["a/...png", "a/x\\y\n\udcff.png"], ["image", "x_y__"]),
        ([f"a/{'ä' * 100}{number}.png" for number in (1, 2)], ["ä" * 29, "ä" * 29 + "-2"]),
    ],
)
def test_names_are_short_safe_and_distinct(paths, names):
    assert distinct_names(list(map(Path, paths))) == names


def test_a_dicom_slide_is_known_by_its_folder(tmp_path):
    for name in ("B-24.1", "B-24.2"):
        write_slide(SMALL, SUBJECT, tmp_path / name, (4, 16))
    assert input_names(find_inputs([tmp_path])) == ["B-24.1", "B-24.2"]


def test_dicom_slides_that_share_a_folder_are_known_by_their_files(tmp_path):
    for number, name in enumerate(("first", "second")):
        Level(downsample=16, series_uid=f"1.{number}").save(tmp_path).rename(tmp_path / f"{name}.dcm")
    assert input_names(find_inputs([tmp_path])) == ["first", "second"]
    assert input_names(find_inputs([tmp_path / "second.dcm"])) == ["second"]


def test_a_file_that_is_named_in_two_ways_is_one_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.svs").touch()
    assert [entry.path for entry in find_inputs([Path("a.svs"), tmp_path])] == [Path("a.svs")]


def test_a_label_image_beside_its_slide_is_skipped(tmp_path):
    for name in ("a.ome.tif", "a_label.jpg"):
        (tmp_path / name).touch()
    with pytest.raises(NotAnalyzableError, match="label or overview"):
        find_inputs([tmp_path])[1].open(None)


def test_a_copy_that_ends_in_zeros_is_not_analyzed(tmp_path):
    content = slide_files.plain(tmp_path / "a.tif", factors=[1]).read_bytes()
    (tmp_path / "a.tif").write_bytes(content[:50_000].ljust(len(content), b"\0"))
    with pytest.raises(UnreadableError, match="cut short"):
        open_one(tmp_path, None)


def test_the_folder_of_an_mrxs_alone_fails_and_asks_for_its_file(tmp_path):
    slide_files.mrxs(tmp_path / "a.mrxs")
    with pytest.raises(UnreadableError, match=r"Give the \.mrxs file"):
        open_one(tmp_path / "a", None)


def test_a_photo_does_not_stand_in_for_the_damaged_slide_in_its_folder(tmp_path):
    path = Level(downsample=16).save(tmp_path)
    path.write_bytes(path.read_bytes()[:400])
    Image.fromarray(slide_files.LABEL).save(tmp_path / "photo.jpg")
    with pytest.raises(UnreadableError, match="cut short"):
        open_one(tmp_path, 1)
