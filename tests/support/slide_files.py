"""Writes one picture as each kind of slide file, as far as readers look at it."""

import io
import re
import struct

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageCms

from pipeline.slides.protocol import Box
from pipeline.synthetic.drawing import synthetic_slide

MPP, TILE_PX = 0.5, 256
# Whole tiles, as NDPI, BIF and MRXS have them. The other formats are also written from a crop.
PICTURE = synthetic_slide(3, lesion=False, width_px=1280, height_px=1024).read(Box(0, 0, 1280, 1024), 1280, 1024).pixels
LABEL = np.full((90, 120, 3), (0, 255, 0), np.uint8)
TILED = {"tile": (TILE_PX, TILE_PX), "photometric": "rgb", "metadata": None}
JPEG = {"compression": "jpeg", "compressionargs": {"level": 95}}


def reduced(pixels, factor):
    return np.asarray(Image.fromarray(pixels).reduce(factor))


def tiles_of(pixels):
    padded = np.pad(pixels, ((0, -pixels.shape[0] % TILE_PX), (0, -pixels.shape[1] % TILE_PX), (0, 0)))
    for y, x in np.ndindex(padded.shape[0] // TILE_PX, padded.shape[1] // TILE_PX):
        yield padded[y * TILE_PX :, x * TILE_PX :][:TILE_PX, :TILE_PX].copy()


def plain(path, pixels=PICTURE, factors=(1, 4), mpp=MPP, flagged=True, **options):
    with tifffile.TiffWriter(path) as tiff:
        for factor in factors:
            scale = {"resolution": (1e4 / mpp / factor,) * 2, "resolutionunit": "CENTIMETER"} if mpp else {}
            tiff.write(
                reduced(pixels, factor), subfiletype=int(flagged and factor > 1), **TILED | scale | (options or JPEG)
            )
    return path


def _bare_rgb_jpeg(tile):
    """As Aperio writes it: no marker says that the components are RGB."""
    data = bytes(imagecodecs.jpeg8_encode(tile, level=95, colorspace="RGB", outcolorspace="RGB", subsampling="444"))
    data = re.sub(rb"\xff\xee\0\x0eAdobe.{7}", b"", data, count=1, flags=re.DOTALL)
    return data.replace(b"R\x11\0G\x11\0B\x11\0", b"\0\x11\0\1\x11\0\2\x11\0").replace(
        b"\3R\0G\0B\0", b"\3\0\0\1\0\2\0"
    )


def _ycbcr_jpeg_2000(tile):
    ycbcr = np.asarray(Image.fromarray(tile).convert("YCbCr"))
    return imagecodecs.jpeg2k_encode(ycbcr, codecformat="j2k", mct=False)


APERIO_CODECS = {
    7: _bare_rgb_jpeg,
    33003: _ycbcr_jpeg_2000,
    33005: lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k"),
}


def svs(path, pixels=PICTURE, compression=7, mpp=MPP, planes=(), **options):
    description = f"Aperio Image Library v12.0.5\r\n{pixels.shape[1]}x{pixels.shape[0]}|AppMag = 20|MPP = {mpp}"

    def write(level, **extra):
        frames = (bytes(APERIO_CODECS[compression](tile)) for tile in tiles_of(level))
        codec = {"compressionargs": {"outcolorspace": "rgb"}, "subsampling": (1, 1)} if compression == 7 else {}
        shape = {"shape": level.shape, "dtype": np.uint8, "compression": compression}
        tiff.write(frames, description=description, **TILED, **shape, **codec, **extra)

    with tifffile.TiffWriter(path) as tiff:
        write(pixels, **options)
        tiff.write(reduced(pixels, 8), description=description, metadata=None)
        write(reduced(pixels, 4))
        for plane in planes:
            write(plane)
        tiff.write(LABEL, description="Aperio Image Library v12.0.5\r\nlabel 120x90", subfiletype=1, metadata=None)
    return path


def ome(path, pixels=PICTURE, **metadata):
    metadata = {"PhysicalSizeX": MPP * 1000, "PhysicalSizeY": MPP * 1000} | metadata
    metadata |= {"PhysicalSizeXUnit": "nm", "PhysicalSizeYUnit": "nm"}
    with tifffile.TiffWriter(path, ome=True, bigtiff=True) as tiff:
        tiff.write(pixels, subifds=1, **TILED | JPEG | {"metadata": metadata})
        smaller = np.stack([reduced(plane, 4) for plane in pixels]) if pixels.ndim == 4 else reduced(pixels, 4)
        tiff.write(smaller, subfiletype=1, **TILED, **JPEG)
        tiff.write(LABEL, photometric="rgb", metadata={"Name": "label image"})
    return path


def philips(path, pixels=PICTURE):
    def spacing(mpp):
        return f'<Attribute Name="DICOM_PIXEL_SPACING">"{mpp / 1000}" "{mpp / 1000}"</Attribute>'

    levels = "".join(
        f'<DataObject ObjectType="PixelDataRepresentation">{spacing(0.48 * n)}</DataObject>' for n in (1, 4)
    )
    description = (
        '<?xml version="1.0"?><DataObject ObjectType="DPUfsImport"><Attribute Name="PIM_DP_SCANNED_IMAGES"><Array>'
        f'<DataObject ObjectType="DPScannedImage"><Attribute Name="PIM_DP_IMAGE_TYPE">WSI</Attribute>{spacing(MPP)}'
        f'<Attribute Name="PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"><Array>{levels}</Array></Attribute>'
        "</DataObject></Array></Attribute></DataObject>"
    )
    smaller = reduced(pixels, 4)
    padded = np.pad(smaller, ((0, -smaller.shape[0] % TILE_PX), (0, -smaller.shape[1] % TILE_PX), (0, 0)), "edge")
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(pixels, description=description, software="Philips DP v1.0", **TILED, **JPEG)
        tiff.write(padded, subfiletype=1, **TILED, **JPEG)
        tiff.write(LABEL, description="Label", metadata=None)
    return path


def scn(path, pixels=PICTURE, areas=1, light="brightfield"):
    """The picture is cut into so many scan areas, which lie side by side."""
    pages, images = [], []

    def add(levels, left_nm, top_nm, width_nm, height_nm, source):
        stored = "".join(
            f'<dimension sizeX="{level.shape[1]}" sizeY="{level.shape[0]}" r="{r}" ifd="{len(pages) + r}"/>'
            for r, level in enumerate(levels)
        )
        pages.extend(levels)
        images.append(
            f'<image><pixels>{stored}</pixels><view sizeX="{width_nm}" sizeY="{height_nm}" offsetX="{left_nm}" '
            f'offsetY="{top_nm}"/><scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>'
            f"<illuminationSettings><illuminationSource>{source}</illuminationSource></illuminationSettings>"
            "</scanSettings></image>"
        )

    add([LABEL], 0, 0, 9_000_000, 9_000_000, "brightfield")
    for number, area in enumerate(np.split(pixels, areas, axis=1)):
        height_nm, width_nm = (round(side * MPP * 1000) for side in area.shape[:2])
        add([area, reduced(area, 4)], 2_000_000 + number * width_nm, 1_000_000, width_nm, height_nm, light)
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="9000000" sizeY="9000000">{"".join(images)}</collection></scn>'
    )
    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        for page in pages:
            tiff.write(page, description=description if page is LABEL else None, **TILED, **JPEG)
    return path


def bif(path, pixels=PICTURE):
    """Stitched, but with no overlap, so that the picture is the same."""
    rows, columns = pixels.shape[0] // TILE_PX, pixels.shape[1] // TILE_PX
    joints = "".join(
        f'<TileJointInfo Direction="{way}" Tile1="1" Tile2="{other}" OverlapX="0" OverlapY="0" Confidence="100"/>'
        for way, other in (("RIGHT", 2), ("UP", 2 * columns))
    )
    stitching = (
        f'<EncodeInfo><SlideStitchInfo><ImageInfo AOIScanned="1" Width="{TILE_PX}" Height="{TILE_PX}" '
        f'NumRows="{rows}" NumCols="{columns}" Pos-X="0" Pos-Y="0">{joints}</ImageInfo></SlideStitchInfo>'
        '<AoiOrigin><AOI0 OriginX="0" OriginY="0"/></AoiOrigin></EncodeInfo>'
    )

    def packet(xml):
        return [(700, "B", len(xml) + 1, xml.encode() + b"\0")]

    with tifffile.TiffWriter(path, bigtiff=True) as tiff:
        scanner = packet(f'<iScan Magnification="20" ScanRes="{MPP}"/>')
        tiff.write(LABEL, description="Label Image", extratags=scanner, **TILED, **JPEG)
        tiff.write(pixels, description="level=0 mag=20 quality=95", extratags=packet(stitching), **TILED, **JPEG)
        tiff.write(reduced(pixels, 2), description="level=1 mag=10 quality=95", **TILED, **JPEG)
    return path


def ndpi(path, pixels=PICTURE, depths=(0,), light_filter=None, lists_pieces=True):
    """Planes off depth 0 are black."""
    content, pointer_at = bytearray(b"II*\0" + bytes(8)), 4

    def append(data):
        content.extend(data + bytes(len(data) % 2))
        return len(content) - len(data) - len(data) % 2

    for factor, depth in ((factor, depth) for factor in (1, 4) for depth in depths):
        level, buffer = reduced(pixels, factor) * (depth == 0), io.BytesIO()
        # Two pieces to a row.
        Image.fromarray(level).save(
            buffer, "JPEG", quality=95, subsampling=0, restart_marker_blocks=level.shape[1] // 16
        )
        stream = buffer.getvalue()
        first = stream.index(b"\xff\xda") + 14
        starts = [first, *(first + marker.end() for marker in re.finditer(rb"\xff[\xd0-\xd7]", stream[first:]))]
        per_cm = struct.pack("<II", round(1e4 / MPP / factor), 1)
        longs = {256: level.shape[1], 257: level.shape[0], 273: append(stream), 278: level.shape[0], 279: len(stream)}
        tags = {code: (4, 1, struct.pack("<I", value)) for code, value in (longs | {65420: 1}).items()}
        tags |= {code: (3, 1, struct.pack("<H", value)) for code, value in {259: 7, 262: 6, 277: 3, 296: 3}.items()}
        tags |= {258: (3, 3, struct.pack("<3H", 8, 8, 8)), 271: (2, 10, b"Hamamatsu\0")}
        tags |= {282: (5, 1, per_cm), 283: (5, 1, per_cm)}
        tags |= {65421: (11, 1, struct.pack("<f", 20 / factor)), 65424: (9, 1, struct.pack("<i", depth))}
        if lists_pieces:
            tags[65426] = (4, len(starts), struct.pack(f"<{len(starts)}I", *starts))
        if light_filter:
            tags[65434] = (2, len(light_filter) + 1, light_filter.encode() + b"\0")
        entries = b"".join(
            struct.pack("<HHI4s", code, kind, count, value if len(value) <= 4 else struct.pack("<I", append(value)))
            for code, (kind, count, value) in sorted(tags.items())
        )
        at = append(struct.pack("<H", len(tags)) + entries + bytes(8 + 4 * len(tags)))
        struct.pack_into("<Q", content, pointer_at, at)
        pointer_at = at + 2 + len(entries)
    path.write_bytes(content)
    return path


def mrxs(path, pixels=PICTURE, unscanned=(), slide_type="BRIGHTFIELD"):
    """`unscanned` numbers the tiles of the full-size level that are left out."""
    folder, slide_id, columns = path.with_suffix(""), "0" * 32, pixels.shape[1] // TILE_PX
    folder.mkdir()
    Image.fromarray(LABEL).save(path, "JPEG")
    data, pages, sections = bytearray(), [], ""
    for number, factor in enumerate((1, 2)):
        level, records = reduced(pixels, factor), []
        for tile, picture in enumerate(tiles_of(level)):
            row, column = divmod(tile, -(-level.shape[1] // TILE_PX))
            frame = bytes(imagecodecs.jpeg8_encode(picture, level=95))
            if factor > 1 or tile not in unscanned:
                records.append(struct.pack("<4I", (row * columns + column) * factor, len(data), len(frame), 0))
                data += frame
        pages.append(struct.pack("<II", len(records), 0) + b"".join(records))
        sections += (
            f"[LEVEL_{number}]\nIMAGE_CONCAT_FACTOR = {number}\nOVERLAP_X = 0\nOVERLAP_Y = 0\nIMAGE_FORMAT = JPEG\n"
            f"MICROMETER_PER_PIXEL_X = {MPP * factor}\nMICROMETER_PER_PIXEL_Y = {MPP * factor}\n"
            f"IMAGE_FILL_COLOR_BGR = 16777215\nDIGITIZER_WIDTH = {TILE_PX}\nDIGITIZER_HEIGHT = {TILE_PX}\n"
        )
    # After 37 bytes: two roots, a pointer for each level, an empty first page for each, and the pages.
    pointers = struct.pack("<8I", 45, 0, 53, 61, 0, 69, 0, 69 + len(pages[0]))
    (folder / "Index.dat").write_bytes(b"01.02" + slide_id.encode() + pointers + b"".join(pages))
    (folder / "Data0000.dat").write_bytes(data)
    (folder / "Slidedat.ini").write_text(
        f"[GENERAL]\nSLIDE_ID = {slide_id}\nSLIDE_TYPE = SLIDE_TYPE_{slide_type}\nOBJECTIVE_MAGNIFICATION = 20\n"
        f"IMAGENUMBER_X = {columns}\nIMAGENUMBER_Y = {pixels.shape[0] // TILE_PX}\n"
        "[HIERARCHICAL]\nHIER_COUNT = 1\nNONHIER_COUNT = 0\nINDEXFILE = Index.dat\nHIER_0_NAME = Slide zoom level\n"
        "HIER_0_COUNT = 2\nHIER_0_VAL_0_SECTION = LEVEL_0\nHIER_0_VAL_1_SECTION = LEVEL_1\n"
        f"[DATAFILE]\nFILE_COUNT = 1\nFILE_0 = Data0000.dat\n{sections}",
        "utf-8-sig",
        newline="\r\n",
    )
    return path


FORMATS = {
    "jpeg.svs": svs,
    "jpeg 2000 ycbcr.svs": lambda path: svs(path, compression=33003),
    "jpeg 2000 rgb.svs": lambda path: svs(path, compression=33005),
    "listed.ndpi": ndpi,
    "unlisted.ndpi": lambda path: ndpi(path, lists_pieces=False),
    "slide.mrxs": mrxs,
    "one area.scn": scn,
    "two areas.scn": lambda path: scn(path, areas=2),
    "slide.bif": bif,
    "philips.tiff": philips,
    "slide.ome.tif": ome,
    "jpeg.tif": plain,
    "unflagged levels.TIFF": lambda path: plain(path, flagged=False),
    "deflate.tif": lambda path: plain(path, compression="zlib", predictor=True),
    "strips.tif": lambda path: plain(path, factors=(1, 2, 4), tile=None, compression="lzw", rowsperstrip=48),
    "one raw strip.tif": lambda path: plain(path, factors=(1, 2, 4), tile=None),
}


def wide_gamut_profile():
    """sRGB with ProPhoto's primaries."""
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    primaries = {b"rXYZ": (0.7977, 0.288, 0), b"gXYZ": (0.1352, 0.7119, 0), b"bXYZ": (0.0313, 0.0001, 0.8249)}
    for tag, xyz in primaries.items():
        (offset,) = struct.unpack_from(">I", profile, profile.index(tag) + 4)
        struct.pack_into(">3i", profile, offset + 8, *(round(part * 65536) for part in xyz))
    return bytes(profile)


def change_tile(path, page, tile, *, empty=False):
    """Fills a tile with zeros, or marks it as never scanned."""
    with tifffile.TiffFile(path, mode="r+b") as tiff:
        stored = tiff.pages[page]
        if empty:
            counts = [0 if number == tile else count for number, count in enumerate(stored.databytecounts)]
            stored.tags["TileByteCounts"].overwrite(counts)
        else:
            tiff.filehandle.seek(stored.dataoffsets[tile])
            tiff.filehandle.write(bytes(stored.databytecounts[tile]))
    return path
