"""Why a file is refused, where several formats share the cause."""

from pipeline.slides.protocol import MAX_FRAME_PIXELS

CUT_SHORT = "The file is cut short. It may still be being written; otherwise copy it again."
CORRUPT_TILE = "A tile cannot be decoded."
FLUORESCENCE = "The slide was scanned in fluorescence; only brightfield color images are analyzed."
GRAY = "The image is gray, or has separate channels as fluorescence does; only brightfield color images are analyzed."


def several_images(count: int, kind: str) -> str:
    return (
        f"The file holds {count} {kind}, and a result for one would say nothing of the others. "
        "Save each as a file of its own."
    )


def too_large_to_decode(width_px: int, height_px: int) -> str:
    return (
        f"The image has {width_px} × {height_px} pixels in one piece; the limit is {MAX_FRAME_PIXELS:,}. "
        "Save it as a tiled TIFF in RGB."
    )


def one_plane(count: int) -> list[str]:
    return [f"One of {count} focal planes was analyzed; the others were skipped."] if count > 1 else []
