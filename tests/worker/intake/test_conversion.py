"""Slide files as DICOM, checked by other people's readers and by dciodvfy."""

import io
import subprocess
import time

import numpy as np
import openslide
import pydicom
import pytest
import tifffile
import wsidicom
from PIL import Image, ImageCms
from pydicom.encaps import generate_frames

from dicom_io import specimen
from dicom_io.writing.images import Subject
from pipeline.errors import UnreadableError
from pipeline.slides.files import open_file
from pipeline.slides.protocol import Box
from tests.support import slide_files
from tests.support.servers import program
from tests.support.slide_files import FORMATS, MPP, PICTURE, change_tile, plain, reduced, svs, wide_gamut_profile
from tests.support.slides import difference, open_slide, pixels_of
from worker.intake.files.conversion import to_dicom
from worker.intake.files.inputs import find_inputs

SUBJECT = Subject("P-1", container_id="GLASS 7", tissue="Dickdarm (Sigma)", stain="Hämatoxylin-Eosin")
WHOLE = Box(0, 0, *PICTURE.shape[1::-1])
# Of 255, on average. In a small level, more of the picture is edges.
JPEG_ERROR, SMALL_LEVEL_ERROR = 3.5, 6


def still(path, pixels=PICTURE[:300, :400]):
    Image.fromarray(pixels).save(path)
    return path


def errors_of(path):
    said = subprocess.run([program("dciodvfy"), path], capture_output=True, text=True, errors="replace").stderr
    assert "MicroscopyImage" in said or "MicroscopicImage" in said
    return [line for line in said.splitlines() if line.startswith("Error")]


@pytest.fixture(scope="module", params=FORMATS)
def converted(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("converted")
    return to_dicom(FORMATS[request.param](folder / request.param), SUBJECT, folder / "dicom")


def test_each_level_is_valid(converted):
    assert [error for path in converted for error in errors_of(path)] == []


def test_the_levels_form_one_complete_scan_with_the_largest_first(converted):
    slide = open_slide(*converted)
    assert [level.first.path for level in slide.scan.levels] == converted
    assert slide.scan.why_incomplete(MPP) is None
    assert slide.condition.notes == []
    assert slide.pixel_size == pytest.approx((MPP, MPP))


def test_openslide_reads_the_picture_at_every_level(converted):
    with openslide.OpenSlide(converted[0]) as oracle:
        assert oracle.level_count == len(converted) > 1
        assert not oracle.associated_images
        for level, (size, factor) in enumerate(zip(oracle.level_dimensions, oracle.level_downsamples, strict=True)):
            pixels = oracle.read_region((0, 0), level, size).convert("RGB")
            assert difference(pixels, reduced(PICTURE, round(factor))) < SMALL_LEVEL_ERROR


def test_wsidicom_reads_the_picture(converted):
    with wsidicom.WsiDicom.open(converted) as oracle:
        assert len(oracle.levels) == len(converted)
        assert difference(oracle.read_region((0, 0), 0, WHOLE[2:]), PICTURE) < JPEG_ERROR


@pytest.mark.parametrize("name", ["jpeg.svs", "listed.ndpi", "one area.scn", "philips.tiff", "slide.ome.tif"])
def test_jpeg_tiles_keep_their_very_pixels(tmp_path, name):
    path = FORMATS[name](tmp_path / name)
    copied = open_slide(*to_dicom(path, SUBJECT, tmp_path / "dicom"))
    assert np.array_equal(pixels_of(copied), pixels_of(open_file(path, None)))


def test_a_real_svs_has_its_tiles_copied_and_its_label_left_behind(data, tmp_path):
    path = data / "dicom/vendor-formats/CMU-1-Small-Region.svs"
    levels = [pydicom.dcmread(level) for level in to_dicom(path, SUBJECT, tmp_path)]
    assert {level.ImageType[2] for level in levels} == {"VOLUME"}
    frames = list(generate_frames(levels[0].PixelData, number_of_frames=levels[0].NumberOfFrames))
    with tifffile.TiffFile(path) as tiff:
        page, content = tiff.pages[0], path.read_bytes()
        for frame, offset, length in zip(frames, page.dataoffsets, page.databytecounts, strict=True):
            assert content[offset + 2 : offset + length] in frame
        # A decoder that ignores the header must get the colors right too.
        assert np.array_equal(Image.open(io.BytesIO(frames[0])), page.asarray()[:240, :240])


def test_a_large_picture_becomes_a_pyramid_down_to_a_screen(tmp_path):
    picture = np.tile(PICTURE[:500], (1, 4, 1))[:, :4999]
    slide = open_slide(*to_dicom(still(tmp_path / "a.png", picture), SUBJECT, tmp_path / "dicom", mpp=1))
    assert [level.first.width_px for level in slide.scan.levels] == [4999, 1250, 313]
    smallest = slide.read(Box(0, 0, 4992, 496), 312, 31).pixels
    assert difference(smallest, reduced(picture[:496, :4992], 16)) < SMALL_LEVEL_ERROR


@pytest.mark.parametrize("write", [lambda folder: svs(folder / "a.svs"), lambda folder: still(folder / "a.png")])
def test_the_users_words_are_read_back(tmp_path, write):
    path, *_ = to_dicom(write(tmp_path), SUBJECT, tmp_path / "dicom")
    header = pydicom.dcmread(path)
    assert specimen.body_parts(header) == [SUBJECT.tissue]
    assert specimen.stains(header) == [SUBJECT.stain]
    assert header.ContainerIdentifier == SUBJECT.container_id
    assert errors_of(path) == []


def test_no_tissue_or_stain_is_invented(tmp_path):
    header = pydicom.dcmread(to_dicom(svs(tmp_path / "a.svs"), Subject(), tmp_path / "dicom")[0])
    assert specimen.body_parts(header) == specimen.stains(header) == []


def test_a_seed_gives_the_same_bytes_at_another_time(tmp_path):
    paths = [svs(tmp_path / "a.svs"), slide_files.bif(tmp_path / "a.bif"), still(tmp_path / "a.png")]

    def contents(seed):
        return [file.read_bytes() for path in paths for file in to_dicom(path, SUBJECT, tmp_path / "out", 1, seed)]

    first = contents("one")
    # Times are written to the second.
    time.sleep(1)
    assert contents("one") == first
    assert not set(contents("two")) & set(first)


@pytest.mark.parametrize("options", [slide_files.JPEG, {"compression": "zlib"}], ids=["copied", "encoded"])
def test_a_wide_gamut_profile_is_honored_before_and_after(tmp_path, options):
    profile = wide_gamut_profile()
    widen = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), io.BytesIO(profile), "RGB", "RGB").apply
    wide = np.asarray(widen(Image.fromarray(PICTURE)))
    path = plain(tmp_path / "a.tif", wide, iccprofile=profile, **options)
    for slide in (open_file(path, None), open_slide(*to_dicom(path, SUBJECT, tmp_path / "dicom"))):
        assert np.abs(pixels_of(slide).mean((0, 1)) - PICTURE.mean((0, 1))).max() < 1
    assert np.abs(wide.mean((0, 1)) - PICTURE.mean((0, 1))).max() > 4


@pytest.mark.parametrize("options", [slide_files.JPEG, {"compression": "zlib"}], ids=["copied", "encoded"])
@pytest.mark.parametrize("factor", [1, 4])
def test_a_corrupt_tile_stays_corrupt(tmp_path, options, factor):
    path = change_tile(plain(tmp_path / "a.tif", factors=[1], mpp=2, **options), 0, 7)
    slide = open_slide(*to_dicom(path, SUBJECT, tmp_path / "dicom"))
    assert slide.read(WHOLE, WHOLE.width // factor, WHOLE.height // factor).unread.mean() == pytest.approx(1 / 20)
    assert len(slide.condition.corrupt_tiles) == 1


@pytest.mark.parametrize("name", ["jpeg.svs", "philips.tiff"])
def test_an_unscanned_tile_becomes_glass(tmp_path, name):
    path = change_tile(FORMATS[name](tmp_path / name), 0, 7, empty=True)
    with openslide.OpenSlide(to_dicom(path, SUBJECT, tmp_path / "dicom")[0]) as oracle:
        assert np.min(oracle.read_region((512, 256), 0, (256, 256))) == 255


def test_a_note_on_skipped_planes_survives(tmp_path):
    path = slide_files.ndpi(tmp_path / "a.ndpi", depths=(0, 900))
    (note,) = open_slide(*to_dicom(path, SUBJECT, tmp_path / "dicom")).condition.notes
    assert note.startswith("One of 2 focal planes")


def test_a_pyramid_without_a_pixel_size_asks_for_one(tmp_path):
    with pytest.raises(UnreadableError, match="--mpp"):
        to_dicom(plain(tmp_path / "a.tif", mpp=None), SUBJECT, tmp_path / "dicom")


def test_a_pyramid_that_goes_down_to_one_pixel_stays_one_scan(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        for power in range(11):
            tiff.write(np.full_like(reduced(PICTURE[:301, :1277], 2**power), 200), **slide_files.TILED)
    assert len(find_inputs(to_dicom(tmp_path / "a.tif", SUBJECT, tmp_path / "dicom", MPP))) == 1
