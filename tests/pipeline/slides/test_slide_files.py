"""Slide files of each format: their pixels, their pixel size, and what is said about damaged ones."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from PIL import Image, ImageFilter

from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.codestreams import decode_jpeg
from pipeline.slides.files import open_file, refuse_unfinished
from pipeline.slides.protocol import Box
from tests.support import slide_files
from tests.support.slide_files import FORMATS, LABEL, MPP, PICTURE, TILE_PX, change_tile, plain, reduced, svs
from tests.support.slides import difference, pixels_of

FIELD = PICTURE[300:700, 300:900]
OTHER_TISSUE = np.roll(PICTURE, (350, 500), (0, 1))
WHOLE = Box(0, 0, *PICTURE.shape[1::-1])
# Of 255, on average.
JPEG_ERROR = 3
# In the second row, amid the tissue.
TILE, TILE_AREA = 7, np.s_[TILE_PX : 2 * TILE_PX, 2 * TILE_PX : 3 * TILE_PX]


@pytest.fixture(scope="module", params=FORMATS)
def slide_file(request, tmp_path_factory):
    return FORMATS[request.param](tmp_path_factory.mktemp("slide") / request.param)


def test_each_format_is_a_whole_slide_with_its_own_pixel_size(slide_file):
    slide = open_file(slide_file, mpp=7)
    assert slide.is_whole_slide
    assert slide.pixel_size == pytest.approx((MPP, MPP))
    assert slide.condition.notes == []


@pytest.mark.parametrize("factor", [1, 4])
def test_each_format_gives_the_picture(slide_file, factor):
    slide = open_file(slide_file, None)
    assert (slide.width_px, slide.height_px) == WHOLE[2:]
    pixels = slide.read(WHOLE, WHOLE.width // factor, WHOLE.height // factor).pixels
    assert difference(pixels, reduced(PICTURE, factor)) < JPEG_ERROR


@pytest.mark.parametrize("name", ["jpeg.svs", "jpeg 2000 ycbcr.svs", "listed.ndpi", "one area.scn", "philips.tiff"])
def test_our_own_readers_agree_with_openslide(tmp_path, name):
    path = FORMATS[name](tmp_path / name)
    with openslide.OpenSlide(path) as oracle:
        corner = [int(oracle.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy"]
        expected = np.asarray(oracle.read_region(corner, 0, WHOLE[2:]).convert("RGB"))
    assert difference(pixels_of(open_file(path, None)), expected) < 0.5


def test_real_files_agree_with_openslide(data):
    for path in (data / "dicom/vendor-formats/CMU-1-Small-Region.svs", data / "atlas/small/BS9-HE2.tiff"):
        slide = open_file(path, None)
        with openslide.OpenSlide(path) as oracle:
            assert slide.pixel_size.x_um == pytest.approx(float(oracle.properties["openslide.mpp-x"]))
            assert np.array_equal(pixels_of(slide), oracle.read_region((0, 0), 0, oracle.dimensions).convert("RGB"))


def test_threads_read_what_one_thread_does(slide_file):
    boxes = [Box(x, y, 300, 300) for x in range(-100, 1300, 200) for y in range(-100, 1100, 200)]
    alone, shared = open_file(slide_file, None), open_file(slide_file, None)
    with ThreadPoolExecutor(6) as pool:
        readings = list(pool.map(lambda box: shared.read(box, 300, 300).pixels, boxes))
    assert np.array_equal(readings, [alone.read(box, 300, 300).pixels for box in boxes])


def test_the_padding_of_edge_tiles_is_glass(tmp_path):
    slide = open_file(svs(tmp_path / "a.svs", PICTURE[:901, :1003]), None)
    assert slide.read(Box(1003, 0, 20, 920), 20, 920).pixels.min() == 255


def test_a_rounded_level_keeps_its_whole_factor(tmp_path):
    assert open_file(plain(tmp_path / "a.tif", PICTURE[:901, :1001]), None).levels[1].downsample == 4


@pytest.mark.parametrize("is_preallocated", [False, True])
def test_a_half_copied_file_is_cut_short(slide_file, tmp_path, is_preallocated):
    path = shutil.copytree(slide_file.parent, tmp_path / "copy") / slide_file.name
    target = path.with_suffix("") / "Data0000.dat" if path.suffix == ".mrxs" else path
    content = target.read_bytes()
    for share in (0, 0.0001, 0.002, 0.3, 0.7 if is_preallocated else 0.97):
        target.write_bytes(content[: int(share * len(content))].ljust(len(content) * is_preallocated, b"\0"))
        with pytest.raises(UnreadableError, match="cut short"):
            open_file(path, None)


@pytest.mark.parametrize("name", ["Slidedat.ini", "Index.dat", "Data0000.dat"])
def test_an_mrxs_that_lacks_a_file_says_so(tmp_path, name):
    path = slide_files.mrxs(tmp_path / "a.mrxs")
    (tmp_path / "a" / name).unlink()
    with pytest.raises(UnreadableError, match="folder beside the MRXS file"):
        open_file(path, None)


@pytest.mark.parametrize(
    ("name", "page"), [("jpeg.svs", 0), ("jpeg 2000 rgb.svs", 0), ("deflate.tif", 0), ("slide.bif", 1)]
)
def test_a_corrupt_tile_is_unread_and_the_rest_is_read(tmp_path, name, page):
    slide = open_file(change_tile(FORMATS[name](tmp_path / name), page, TILE), None)
    pixels, unread = slide.read(WHOLE, *WHOLE[2:])
    assert unread[TILE_AREA].all()
    assert unread.mean() <= 0.2
    assert difference(pixels[~unread], PICTURE[~unread]) < JPEG_ERROR
    assert len(slide.condition.corrupt_tiles) == 1


@pytest.mark.parametrize("garbage", [bytes(2048), np.random.default_rng(0).bytes(2048)], ids=["zeros", "noise"])
def test_a_tile_that_is_overwritten_in_its_middle_is_unread(tmp_path, garbage):
    with tifffile.TiffFile(path := svs(tmp_path / "a.svs"), mode="r+b") as tiff:
        tiff.filehandle.seek(tiff.pages[0].dataoffsets[TILE] + 3000)
        tiff.filehandle.write(garbage)
    assert open_file(path, None).read(WHOLE, *WHOLE[2:]).unread[TILE_AREA].all()


def test_a_flat_tile_that_is_rightly_coded_as_zeros_is_read():
    data = bytes(imagecodecs.jpeg8_encode(np.full((512, 512, 3), 240, np.uint8), optimize=True))
    assert bytes(1000) in data
    assert difference(decode_jpeg(data, from_ycbcr=True), 240) < 1


def test_a_corrupt_piece_of_an_ndpi_is_unread(tmp_path):
    slide = open_file(change_tile(slide_files.ndpi(tmp_path / "a.ndpi"), 0, 81), None)
    unread = slide.read(WHOLE, *WHOLE[2:]).unread
    assert unread[320:328, 640:].all()
    assert not unread[:, :640].any()


@pytest.mark.parametrize(
    "write",
    [
        lambda folder: change_tile(slide_files.philips(folder / "a.tiff"), 0, TILE, empty=True),
        lambda folder: slide_files.mrxs(folder / "a.mrxs", unscanned=[TILE]),
    ],
)
def test_what_was_not_scanned_is_glass(tmp_path, write):
    pixels, unread = open_file(write(tmp_path), None).read(WHOLE, *WHOLE[2:])
    assert pixels[TILE_AREA].min() == 255
    assert not unread.any()


def test_an_empty_tile_over_tissue_is_made_from_the_finer_level(tmp_path):
    slide = open_file(change_tile(svs(tmp_path / "a.svs"), 2, 0, empty=True), None)
    assert difference(slide.read(WHOLE, 320, 256).pixels, reduced(PICTURE, 4)) < JPEG_ERROR


def pages(path, *pictures, **options):
    with tifffile.TiffWriter(path) as tiff:
        for picture in pictures:
            tiff.write(picture, photometric="rgb", **{"metadata": None} | options)
    return path


def frames(path, **options):
    Image.fromarray(PICTURE).save(path, save_all=True, append_images=[Image.fromarray(OTHER_TISSUE)], **options)
    return path


SEVERAL_IMAGES = {
    "pages.tif": lambda path: pages(path, PICTURE, OTHER_TISSUE),
    "tiled pages.tif": lambda path: pages(path, PICTURE, OTHER_TISSUE, tile=(256, 256)),
    "a smaller page.tif": lambda path: pages(path, PICTURE, FIELD),
    "a page in the shape of a level.tif": lambda path: pages(path, PICTURE, OTHER_TISSUE[::2, ::2], tile=(256, 256)),
    "a page in the shape of a thumbnail.tif": lambda path: pages(path, OTHER_TISSUE[::4, ::4], PICTURE),
    "series.ome.tif": lambda path: pages(path, PICTURE, FIELD, metadata={}),
    "times.ome.tif": lambda path: slide_files.ome(path, np.stack([PICTURE, PICTURE]), axes="TYXS"),
    "false planes.ome.tif": lambda path: slide_files.ome(path, np.stack([OTHER_TISSUE, PICTURE]), axes="ZYXS"),
    "false planes.svs": lambda path: svs(path, planes=[OTHER_TISSUE]),
    "animated.png": frames,
    "pictures.jpg": lambda path: frames(path, format="MPO"),
}


@pytest.mark.parametrize("name", SEVERAL_IMAGES)
def test_a_file_with_several_images_is_refused(tmp_path, name):
    with pytest.raises(UnreadableError, match=r"holds 2 .* Save each"):
        open_file(SEVERAL_IMAGES[name](tmp_path / name), MPP)


BLURRED = np.asarray(Image.fromarray(PICTURE).filter(ImageFilter.GaussianBlur(6)))
PLANES = {
    "a.ome.tif": lambda path: slide_files.ome(path, np.stack([BLURRED, PICTURE, BLURRED]), axes="ZYXS"),
    "a.svs": lambda path: svs(path, planes=[BLURRED, BLURRED]),
    "a.ndpi": lambda path: slide_files.ndpi(path, depths=(-1200, 0, 1200)),
}


@pytest.mark.parametrize("name", PLANES)
def test_one_focal_plane_is_read_with_a_note(tmp_path, name):
    slide = open_file(PLANES[name](tmp_path / name), None)
    assert difference(pixels_of(slide), PICTURE) < JPEG_ERROR
    assert slide.condition.notes == ["One of 3 focal planes was analyzed; the others were skipped."]


def test_a_cameras_thumbnail_makes_no_pyramid(tmp_path):
    assert not open_file(pages(tmp_path / "a.tif", FIELD, reduced(FIELD, 4)), MPP).is_whole_slide


def test_a_page_named_label_is_left_out(tmp_path):
    path = pages(tmp_path / "a.tif", FIELD)
    tifffile.imwrite(path, LABEL, description="Label", metadata=None, append=True)
    assert np.array_equal(pixels_of(open_file(path, MPP)), FIELD)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (np.rot90(FIELD), {"extratags": [(274, "H", 1, 6)]}),
        (np.rot90(FIELD).astype(np.uint16) << 4, {"extratags": [(274, "H", 1, 6)]}),
        (np.asarray(Image.fromarray(FIELD).convert("CMYK")), {"photometric": "separated"}),
    ],
    ids=["turned", "turned 12 bits", "cmyk"],
)
def test_a_label_on_the_first_page_is_never_the_picture(tmp_path, stored, options):
    path = pages(tmp_path / "a.tif", LABEL, description="Label")
    tifffile.imwrite(path, stored, metadata=None, append=True, **options)
    assert np.array_equal(pixels_of(open_file(path, MPP)), FIELD)


@pytest.mark.parametrize("write", [plain, svs])
@pytest.mark.parametrize(
    "impostor",
    [np.tile(LABEL, (2, 2, 1))[:128, :160], np.pad(reduced(PICTURE, 8), ((0, 64), (0, 80), (0, 0)), "edge")],
    ids=["label", "padded"],
)
def test_a_page_that_only_has_the_shape_of_a_level_is_none(tmp_path, write, impostor):
    path = write(tmp_path / "a.tif")
    tifffile.imwrite(path, impostor, subfiletype=1, append="force", **slide_files.TILED)
    assert [level.width_px for level in open_file(path, None).levels] == [1280, 320]


def test_the_macro_mask_that_bio_formats_adds_is_left_out(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as tiff:
        for name, picture in (("", FIELD), ("macro image", LABEL), ("macro mask image", LABEL)):
            tiff.write(picture, metadata={"Name": name})
    assert np.array_equal(pixels_of(open_file(tmp_path / "a.ome.tif", MPP)), FIELD)


FLUORESCENCE = {
    "a.ndpi": lambda path: slide_files.ndpi(path, light_filter="DAPI 2 (387)"),
    "a.mrxs": lambda path: slide_files.mrxs(path, slide_type="FLUORESCENCE"),
    "a.scn": lambda path: slide_files.scn(path, light="fluorescence"),
    "a.ome.tif": lambda path: tifffile.imwrite(path, np.moveaxis(FIELD, 2, 0), photometric="minisblack") or path,
}


@pytest.mark.parametrize("name", FLUORESCENCE)
def test_fluorescence_is_skipped(tmp_path, name):
    with pytest.raises(NotAnalyzableError, match="fluorescence"):
        open_file(FLUORESCENCE[name](tmp_path / name), MPP)


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize(
    "write",
    [
        lambda path, samples: tifffile.imwrite(path, samples, byteorder=">"),
        lambda path, samples: tifffile.imwrite(path, samples, tile=(128, 128), compression="zlib"),
        lambda path, samples: tifffile.imwrite(path, np.moveaxis(samples, 2, 0), photometric="rgb"),
        lambda path, samples: path.write_bytes(imagecodecs.png_encode(samples)),
    ],
    ids=["strips", "tiles", "planes", "png"],
)
def test_any_depth_in_16_bits_gives_the_picture(tmp_path, write, bits):
    write(tmp_path / "a.tif", FIELD.astype(np.uint16) << (bits - 8))
    assert np.array_equal(pixels_of(open_file(tmp_path / "a.tif", MPP)), FIELD)


@pytest.mark.parametrize("opaque", [4095, 65535])
@pytest.mark.parametrize("write", [pages, lambda path, samples: path.write_bytes(imagecodecs.png_encode(samples))])
def test_a_12_bit_image_with_alpha_is_opaque(tmp_path, write, opaque):
    write(tmp_path / "a.tif", np.dstack([FIELD.astype(np.uint16) << 4, np.full(FIELD.shape[:2], opaque, np.uint16)]))
    assert np.array_equal(pixels_of(open_file(tmp_path / "a.tif", MPP)), FIELD)


def test_a_hot_pixel_does_not_darken_a_12_bit_image(tmp_path):
    samples = FIELD.astype(np.uint16) << 4
    samples[5, 5] = 65535
    assert difference(pixels_of(open_file(pages(tmp_path / "a.tif", samples), MPP)), FIELD) < 0.01


def test_floating_point_samples_get_their_reason(tmp_path):
    with pytest.raises(UnreadableError, match="not unsigned integers"):
        open_file(pages(tmp_path / "a.tif", FIELD.astype(np.float32) / 255), MPP)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize(("dpi", "mpp"), [(72, None), (96, None), (300, None), (2400, None), (50_800, 0.5)])
def test_only_a_microscopes_resolution_is_a_pixel_size(tmp_path, suffix, dpi, mpp):
    Image.fromarray(FIELD).save(path := tmp_path / f"a{suffix}", dpi=(dpi, dpi))
    assert open_file(path, None).pixel_size == (mpp and pytest.approx((mpp, mpp)))


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_a_given_size_wins_over_the_dots_per_inch_of_a_cameras_sensor(tmp_path, suffix):
    Image.fromarray(FIELD).save(path := tmp_path / f"a{suffix}", dpi=(7362, 7362))
    assert open_file(path, MPP).pixel_size == (MPP, MPP)


def test_a_tiled_tiff_keeps_its_dots_per_inch(tmp_path):
    path = pages(tmp_path / "a.tif", FIELD, tile=(256, 256), resolution=(50_800, 50_800), resolutionunit="INCH")
    assert open_file(path, 7).pixel_size == (0.5, 0.5)


@pytest.mark.parametrize(("size", "mpp"), [("600x400", 0.25), ("2400x1600", 7), ("2400x1600 -> 600x400", 7)])
def test_aperios_pixel_size_does_not_outlive_a_resizing(tmp_path, size, mpp):
    path = pages(tmp_path / "a.tif", FIELD, description=f"Aperio Image Library\r\n{size}|MPP = 0.25")
    assert open_file(path, 7).pixel_size == (mpp, mpp)


def test_a_crop_that_kept_its_ome_description_is_a_plain_image(tmp_path):
    description = tifffile.tiffcomment(slide_files.ome(tmp_path / "a.ome.tif")).encode()
    assert np.array_equal(pixels_of(open_file(pages(tmp_path / "a.tif", FIELD, description=description), MPP)), FIELD)


def test_a_pixel_of_over_a_meter_is_no_stated_size(tmp_path):
    assert open_file(svs(tmp_path / "a.svs", mpp="1e40"), None).pixel_size is None


@pytest.mark.parametrize(
    "write",
    [
        lambda path: svs(path, mpp="0,5"),
        lambda path: tifffile.imwrite(path, FIELD, imagej=True, resolution=(2, 2), metadata={"unit": "micron"}),
        lambda path: tifffile.imwrite(path, FIELD, ome=True, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}),
    ],
    ids=["decimal comma", "imagej", "ome"],
)
def test_other_ways_to_state_a_pixel_size(tmp_path, write):
    write(tmp_path / "a.tif")
    assert open_file(tmp_path / "a.tif", None).pixel_size == (0.5, 0.5)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
@pytest.mark.parametrize(("mpp", "is_whole_slide"), [(2.88, False), (2.89, True)])
def test_an_image_over_two_square_millimeters_is_a_slide(tmp_path, suffix, mpp, is_whole_slide):
    Image.fromarray(FIELD).save(path := tmp_path / f"a{suffix}")
    assert open_file(path, mpp).is_whole_slide == is_whole_slide


def test_a_pyramid_is_a_slide_without_a_pixel_size(tmp_path):
    slide = open_file(plain(tmp_path / "a.tif", mpp=None), None)
    assert slide.is_whole_slide
    assert slide.pixel_size is None


@pytest.mark.parametrize(("name", "words"), [("a.czi", "Zeiss CZI"), ("a.iSyntax", "iSyntax"), ("a.vsi", "VSI")])
def test_an_unsupported_format_is_named(tmp_path, name, words):
    with pytest.raises(UnreadableError, match=f"{words} format is not supported"):
        open_file(pages(tmp_path / name, FIELD), MPP)


def test_a_damaged_file_leaves_its_name_out_of_the_log(tmp_path, caplog):
    (path := tmp_path / "Doe Jane.svs").write_bytes(svs(path).read_bytes()[:90_000])
    with pytest.raises(UnreadableError):
        open_file(path, None)
    assert "Jane" not in caplog.text


@pytest.mark.parametrize(
    "options", [{}, {"rowsperstrip": 1}, {"tile": (128, 128)}, {"tile": (128, 128), "compression": "jpeg"}]
)
def test_a_copy_that_ends_in_zeros_behind_a_whole_header_is_cut_short(tmp_path, options):
    content = (path := pages(tmp_path / "a.tif", FIELD, **options)).read_bytes()
    path.write_bytes(content[: len(content) // 3].ljust(len(content), b"\0"))
    with pytest.raises(UnreadableError, match="cut short"):
        refuse_unfinished(path)


@pytest.mark.parametrize("options", [{}, {"tile": (128, 128)}, {"tile": (16, 16)}])
@pytest.mark.parametrize("black", [np.s_[300:], np.s_[300:, 100:], np.s_[385:], np.s_[:0]])
def test_black_areas_and_padding_are_no_unfinished_copy(tmp_path, options, black):
    picture = FIELD.copy()
    picture[black] = 0
    refuse_unfinished(path := pages(tmp_path / "a.tif", picture, **options))
    assert np.array_equal(pixels_of(open_file(path, MPP)), picture)


def test_a_file_that_vanishes_while_it_is_read_gets_its_reason(tmp_path):
    slide = open_file(path := svs(tmp_path / "a.svs"), None)
    path.unlink()
    with pytest.raises(UnreadableError, match="Cannot read the file: No such file"):
        pixels_of(slide)
