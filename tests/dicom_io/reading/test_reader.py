"""Slides as scanners and converters write them."""

import io
import random
import struct
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import pydicom
import pytest
import wsidicom
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms
from pydicom import uid

from dicom_io.header import describe, read_header
from dicom_io.reading.frames import Frames
from dicom_io.writing.images import encode_jpeg
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.protocol import Box
from tests.support.slide_files import wide_gamut_profile
from tests.support.slides import ENCODINGS, SMALL, Level, difference, item, open_slide, pixels_of, position
from worker.intake.files.inputs import find_inputs

TRUTH = pixels_of(SMALL)
JPEG_ERROR = 2.5
# Made long before the levels that tests add, so a time would tell them apart.
BASE, RAW = Level(AcquisitionDateTime=""), Level(encoding="explicit", AcquisitionDateTime="")
EVERY_TILE = range(len(BASE.frames))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_true_pixels(tmp_path, encoding):
    error = difference(pixels_of(open_slide(Level(encoding=encoding).save(tmp_path))), TRUTH)
    assert error < JPEG_ERROR if encoding == "jpeg" else error == 0


def test_a_concatenation_is_assembled_in_any_order(tmp_path):
    slide = open_slide(*(part.save(tmp_path) for part in reversed(RAW.split(3))))
    assert difference(pixels_of(slide), TRUTH) == 0
    assert slide.condition.missing is None


@pytest.mark.parametrize("lost", range(3))
@pytest.mark.parametrize(("state_total", "words"), [(True, "2 of its 3 parts"), (False, "of its 20 frames")])
def test_a_missing_part_is_named_and_shifts_nothing(tmp_path, lost, state_total, words):
    parts = RAW.split(3, state_total=state_total)
    slide = open_slide(*(part.save(tmp_path) for index, part in enumerate(parts) if index != lost))
    pixels, unread = slide.read(Box(0, 0, 1100, 900), 1100, 900)
    assert words in slide.condition.missing
    assert 0.15 < unread.mean() < 0.45
    assert np.array_equal(pixels[~unread], TRUTH[~unread])


@pytest.mark.parametrize("organization", ["TILED_SPARSE", "3D", None])
@pytest.mark.parametrize(
    ("encoding", "undefined"), [("explicit", False), ("explicit", True), ("implicit", False), ("implicit", True)]
)
def test_shuffled_frames_are_placed_by_their_positions(tmp_path, organization, encoding, undefined):
    level = Level(encoding=encoding).positioned(random.Random(0).sample(EVERY_TILE, 20), organization)
    assert difference(pixels_of(open_slide(level.save(tmp_path, undefined_lengths=undefined))), TRUTH) == 0


def test_gaps_in_sparse_tiling_are_glass(tmp_path):
    pixels, unread = open_slide(RAW.positioned([6, 12]).save(tmp_path)).read(Box(0, 0, 1100, 900), 1100, 900)
    expected = np.full_like(TRUTH, 255)
    for corner in (256, 512):
        expected[corner : corner + 256, corner : corner + 256] = TRUTH[corner : corner + 256, corner : corner + 256]
    assert np.array_equal(pixels, expected)
    assert not unread.any()


def test_one_frame_takes_its_position_from_the_shared_group(tmp_path):
    level = RAW.positioned([6])
    level.header.SharedFunctionalGroupsSequence[0].update(level.groups.pop())
    assert np.array_equal(pixels_of(open_slide(level.save(tmp_path)))[256:512, 256:512], TRUTH[256:512, 256:512])


def test_tiles_off_the_grid_land_where_they_say(tmp_path):
    level = RAW.positioned([6])
    level.groups = [position(-9, 101)]
    assert np.array_equal(pixels_of(open_slide(level.save(tmp_path)))[100:356, :246], TRUTH[256:512, 266:512])


@pytest.mark.parametrize("ratio", [1.945, 3.89, 4])
@pytest.mark.parametrize("shift_px", [0, 40])
def test_a_landmark_has_one_position_at_every_level(tmp_path, ratio, shift_px):
    class Shifted:
        width_px, height_px, pixel_size = SMALL.width_px, SMALL.height_px, SMALL.pixel_size

        def read(self, box, *size):
            return SMALL.read(box._replace(x=box.x + shift_px), *size)

    level = Level(Shifted(), ratio, "explicit")
    origin = level.header.TotalPixelMatrixOriginSequence[0]
    origin.YOffsetInSlideCoordinateSystem = round(origin.YOffsetInSlideCoordinateSystem - shift_px / 1000, 6)
    blank_base = RAW.positioned([0])
    seen = pixels_of(open_slide(blank_base.save(tmp_path), level.save(tmp_path)), 4)
    shift, _ = cv2.phaseCorrelate(seen[..., 1].astype(float), pixels_of(SMALL, 4)[..., 1].astype(float))
    assert np.abs(shift).max() < 0.75
    assert difference(seen, pixels_of(SMALL, 4)) < 6


def test_a_level_with_the_base_levels_spacing_is_scaled_by_its_size(tmp_path):
    level = Level(
        downsample=4, encoding="explicit", SharedFunctionalGroupsSequence=RAW.header.SharedFunctionalGroupsSequence
    )
    slide = open_slide(RAW.positioned([0]).save(tmp_path), level.save(tmp_path))
    assert difference(pixels_of(slide, 4), pixels_of(SMALL, 4)) < 1


def test_only_the_third_value_of_image_type_decides(tmp_path):
    RAW.copy(ImageType=["DERIVD", "PRIMRY", "VOLUME", "RESAMPLED"]).save(tmp_path)
    for flavor in ("LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"):
        extra = Level(downsample=4, encoding="explicit", ImageType=["ORIGINAL", "PRIMARY", flavor, "NONE"])
        extra.frames = [bytes(len(frame)) for frame in extra.frames]
        extra.save(tmp_path)
    slide = open_slide(tmp_path)
    assert difference(pixels_of(slide, 4), pixels_of(SMALL, 4)) < 2
    assert len(slide.condition.notes) == 4


@pytest.mark.parametrize(("table", "fragments"), [(None, 1), (None, 3), ("basic", 1), ("basic", 3), ("extended", 1)])
def test_frames_are_found_with_any_offset_table_and_fragments(tmp_path, table, fragments):
    frames = Frames(BASE.save(tmp_path, table=table, fragments=fragments))
    assert [frames.read(index).rstrip(b"\0") for index in EVERY_TILE] == BASE.frames


def test_empty_and_odd_sized_frames_do_not_shift_later_ones(tmp_path):
    level = Level(encoding="jpeg-ls")
    level.frames[0] = b""
    level.frames[6] = bytes(imagecodecs.jpegls_encode(np.pad(level.tiles[6], [(0, 16), (0, 16), (0, 0)])))
    level.frames[19] = bytes(imagecodecs.jpegls_encode(level.tiles[19][:132, :76].copy()))
    expected = TRUTH.copy()
    expected[:256, :256] = 255
    assert np.array_equal(pixels_of(open_slide(level.save(tmp_path))), expected)


def test_frames_past_4_gib_are_read(tmp_path):
    level = BASE.copy(TotalPixelMatrixColumns=768, TotalPixelMatrixRows=256)
    level.frames = [b"ab", b"ab", BASE.frames[6]]
    path, hole_bytes = level.save(tmp_path), 2**31 + 2**20
    head, _, tail = path.read_bytes().partition(b"\xfe\xff\x00\xe0\x02\0\0\0ab" * 2)
    with path.open("wb") as file:
        file.write(head)
        for _ in range(2):
            file.write(b"\xfe\xff\x00\xe0" + struct.pack("<I", hole_bytes))
            file.seek(hole_bytes, io.SEEK_CUR)
        file.write(tail)
    assert path.stat().st_size > 2**32
    assert difference(open_slide(path).read(Box(512, 0, 256, 256), 256, 256).pixels, BASE.tiles[6]) < 5


def _jpeg(space, marker):
    def encode(tile):
        data = bytes(imagecodecs.jpeg8_encode(tile, level=95, subsampling="444", outcolorspace=space))
        # Drop the encoder's own marker and component names, then add the wanted marker.
        data = bytearray(data[4 + int.from_bytes(data[4:6]) :])
        frame, scan = data.index(b"\xff\xc0"), data.index(b"\xff\xda")
        data[frame + 10 : frame + 19 : 3] = data[scan + 5 : scan + 11 : 2] = b"\1\2\3"
        return b"\xff\xd8" + marker + data

    return encode


MARKERS = {
    "none": b"",
    "JFIF": b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0",
    "Adobe RGB": b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\0",
    "Adobe YCbCr": b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1",
}


@pytest.mark.parametrize("header", ["RGB", "YBR_FULL", "YBR_FULL_422"])
@pytest.mark.parametrize("marker", MARKERS)
@pytest.mark.parametrize("space", ["RGB", "YCbCr"])
def test_jpeg_has_true_colors_whatever_the_header_and_markers_say(tmp_path, space, marker, header):
    level = Level(encoding=(uid.JPEGBaseline8Bit, header, _jpeg(space, MARKERS[marker])))
    assert difference(pixels_of(open_slide(level.save(tmp_path))), TRUTH) < JPEG_ERROR


@pytest.mark.parametrize("header", ["RGB", "YBR_ICT", "YBR_RCT", "YBR_FULL"])
@pytest.mark.parametrize("coded", ["with the transform", "plain RGB", "plain YCbCr"])
def test_jpeg_2000_has_true_colors_whatever_the_header_says(tmp_path, header, coded):
    def encode(tile):
        tile = np.asarray(Image.fromarray(tile).convert("YCbCr")) if coded == "plain YCbCr" else tile
        return imagecodecs.jpeg2k_encode(tile, codecformat="j2k", mct=coded == "with the transform")

    level = Level(downsample=2, encoding=(uid.JPEG2000Lossless, header, encode))
    assert difference(pixels_of(open_slide(level.save(tmp_path))), pixels_of(SMALL, 2)) < 1.5


def test_a_wide_gamut_profile_is_converted_in_dicom_and_in_image_files(tmp_path):
    profile = wide_gamut_profile()
    widen = ImageCms.buildTransform(ImageCms.createProfile("sRGB"), io.BytesIO(profile), "RGB", "RGB").apply
    wide = widen(Image.fromarray(TRUTH))
    assert difference(wide, TRUTH) > 4
    level = Level(encoding=(uid.ExplicitVRLittleEndian, "RGB", lambda tile: widen(Image.fromarray(tile)).tobytes()))
    level.header.OpticalPathSequence[0].ICCProfile = profile
    wide.save(tmp_path / "wide.png", icc_profile=profile)
    for path in (level.save(tmp_path), tmp_path / "wide.png"):
        assert difference(pixels_of(open_slide(path)), TRUTH) < 1


def _fluorescence(identifier):
    code = item(CodeValue="111743", CodingSchemeDesignator="DCM", CodeMeaning="Epifluorescence illumination")
    return item(OpticalPathIdentifier=identifier, IlluminationTypeCodeSequence=[code])


@pytest.mark.parametrize("by_position", [False, True])
def test_the_middle_plane_of_the_brightfield_path_is_read(tmp_path, by_position):
    paths = [_fluorescence("F"), *RAW.header.OpticalPathSequence]
    level = RAW.copy(TotalPixelMatrixFocalPlanes=3, NumberOfOpticalPaths=2, OpticalPathSequence=paths)
    black = [bytes(len(RAW.frames[0]))] * 20
    level.frames = black * 4 + RAW.frames + black
    if by_position:
        level.header.DimensionOrganizationType = "TILED_SPARSE"
        level.groups = [position(*place, z, path) for path in "F1" for z in (-1.5, 2, 10) for place in RAW.places]
    slide = open_slide(level.save(tmp_path))
    assert difference(pixels_of(slide), TRUTH) == 0
    assert [note.split(" was")[0] for note in slide.condition.notes] == [
        "One of 3 focal planes",
        "One of 2 optical paths",
    ]


def test_tiles_with_their_own_autofocus_depth_are_one_plane(tmp_path):
    level = RAW.positioned(EVERY_TILE)
    level.groups = [position(*place, z=index / 10) for index, place in enumerate(RAW.places)]
    assert difference(pixels_of(open_slide(level.save(tmp_path))), TRUTH) == 0


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({"OpticalPathSequence": [_fluorescence("F")]}, "fluorescence"),
        ({"PhotometricInterpretation": "MONOCHROME2", "SamplesPerPixel": 1}, "gray"),
        ({"SOPClassUID": uid.CTImageStorage}, "CT Image Storage"),
        ({"SOPClassUID": uid.SecondaryCaptureImageStorage, "Modality": "US"}, "modality"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LABEL", "NONE"]}, "label image"),
        ({"Rows": None}, "no pixels"),
    ],
)
def test_what_is_not_brightfield_tissue_is_skipped_with_the_reason(tmp_path, attributes, words):
    with pytest.raises(NotAnalyzableError, match=words):
        open_slide(BASE.copy(**attributes).save(tmp_path))


@pytest.mark.parametrize("damage", [lambda frame: frame[: len(frame) // 2], lambda frame: b"\x55" * 200])
def test_a_corrupt_tile_is_counted_and_marked_unread(tmp_path, damage):
    level = BASE.copy()
    level.frames[6] = damage(level.frames[6])
    slide = open_slide(level.save(tmp_path))
    unread = slide.read(Box(0, 0, 1100, 900), 1100, 900).unread
    assert unread[256:512, 256:512].all()
    assert unread.sum() == 256 * 256
    assert len(slide.condition.corrupt_tiles) == 1


@pytest.mark.parametrize("level", [BASE, RAW, BASE.positioned(EVERY_TILE)])
def test_a_file_cut_anywhere_is_an_error_with_a_reason(tmp_path, level):
    path = level.save(tmp_path)
    content = path.read_bytes()
    for length in [*range(140, 9000, 97), len(content) // 2, len(content) - 20]:
        path.write_bytes(content[:length])
        with pytest.raises((UnreadableError, NotAnalyzableError)):
            pixels_of(open_slide(path))


def test_a_frame_coded_far_too_large_is_not_decoded(tmp_path):
    level = BASE.copy()
    frame = bytearray(encode_jpeg(BASE.tiles[6]))
    struct.pack_into(">HH", frame, frame.index(b"\xff\xc0") + 5, 60000, 60000)
    level.frames[6] = bytes(frame)
    assert open_slide(level.save(tmp_path)).read(Box(256, 256, 256, 256), 256, 256).unread.all()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(
    order=st.lists(st.sampled_from(EVERY_TILE), min_size=3, unique=True),
    part_count=st.integers(1, 3),
    fragments=st.integers(1, 3),
    table=st.sampled_from([None, "basic"]),
    box=st.builds(Box, st.integers(-50, 1000), st.integers(-50, 800), st.integers(1, 600), st.integers(1, 600)),
)
def test_any_box_of_any_layout_holds_the_right_pixels(tmp_path_factory, order, part_count, fragments, table, box):
    folder = tmp_path_factory.mktemp("layout")
    expected = np.full((1500, 1700, 3), 255, np.uint8)
    for index in order:
        x, y = BASE.places[index]
        expected[y + 49 : y + 305, x + 49 : x + 305] = imagecodecs.jpeg8_decode(BASE.frames[index])
    expected[950:] = expected[:, 1150:] = 255
    for part in BASE.positioned(order).split(part_count):
        part.save(folder, table=table, fragments=fragments)
    seen = open_slide(folder).read(box, box.width, box.height).pixels
    assert np.array_equal(seen, expected[box.y + 50 : box.y + 50 + box.height, box.x + 50 : box.x + 50 + box.width])


def test_only_the_cheapest_level_that_is_fine_enough_is_opened(tmp_path):
    paths = [Level(downsample=downsample).save(tmp_path) for downsample in (1, 2, 4)]
    slide = open_slide(*paths)
    for path in (paths[0], paths[2]):
        path.unlink()
    assert difference(pixels_of(slide, 3), pixels_of(SMALL, 3)) < 4


def test_the_real_slide_matches_its_svs_original(data):
    slide = open_slide(data / "dicom/wsidicomizer")
    with openslide.OpenSlide(data / "dicom/vendor-formats/CMU-1-Small-Region.svs") as original:
        truth = np.asarray(original.read_region((0, 0), 0, original.dimensions).convert("RGB"))
    assert pixels_of(slide).mean(axis=(0, 1)).round().tolist() == [214, 195, 208]
    assert difference(pixels_of(slide), truth) < 0.5


@pytest.mark.parametrize(
    "name", ["multi_frame_jpeg2000_camelyon_challenge_image", "multi_frame_jpeg_camelyon_challenge_image"]
)
def test_real_tiles_match_pydicom(data, name):
    path = data / f"dicom/google-medical-imaging/{name}.dcm"
    assert (
        difference(open_slide(path).read(Box(256, 0, 256, 256), 256, 256).pixels, pydicom.dcmread(path).pixel_array[1])
        < 1
    )


def test_a_ycbcr_jpeg_under_an_rgb_header_matches_pillow(data):
    path = data / "dicom/ms-dicom-server/layer9.dcm"
    assert difference(pixels_of(open_slide(path)), np.asarray(Image.open(io.BytesIO(Frames(path).read(0))))) < 1


def test_generated_slides_read_the_same_in_openslide_and_wsidicom(lesion_slide):
    ours = open_slide(*lesion_slide).read(Box(1500, 1300, 700, 600), 700, 600).pixels
    with openslide.OpenSlide(lesion_slide[0]) as other:
        assert difference(other.read_region((1500, 1300), 0, (700, 600)).convert("RGB"), ours) < 0.5
    with wsidicom.WsiDicom.open(lesion_slide) as other:
        assert difference(other.read_region((1500, 1300), 0, (700, 600)).convert("RGB"), ours) < 0.5


def test_pydicoms_color_samples_show_their_color_bars():
    folder = pydicom.data.get_testdata_file("SC_rgb_rle.dcm", download=False).rpartition("/")[0]
    truth, checked = pydicom.dcmread(f"{folder}/SC_rgb_rle.dcm").pixel_array, 0
    for path in Path(folder).glob("SC_*"):
        instance = describe(read_header(path), path)
        if (instance.width_px, instance.frame_count) == (100, 1):
            assert difference(pixels_of(find_inputs([path])[0].open(None)), truth) < 10, path.name
            checked += 1
    assert checked > 12
