"""Operations on masks. Widths and areas are in pixels."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.arrays import Mask, Pixels


class Piece(NamedTuple):
    """A connected part of a mask, within a window of the picture."""

    window: tuple[slice, slice]
    mask: Mask


def edge_of(picture: Pixels) -> Pixels:
    """The outermost pixels, in one row."""
    return np.concatenate([picture[0], picture[-1], picture[:, 0], picture[:, -1]])


def morph(plane: Pixels, operation: int, width_px: float) -> Pixels:
    side = 2 * int(width_px / 2) + 1
    return np.asarray(cv2.morphologyEx(plane, operation, np.ones((side, side), np.uint8)), np.uint8)


def wide_parts(mask: Mask, width_px: float) -> Mask:
    return morph(mask.view(np.uint8), cv2.MORPH_OPEN, width_px).view(bool)


def without_gaps(mask: Mask, width_px: float) -> Mask:
    """The space between the mask and the picture's edge is no gap."""
    margin = 1 + int(width_px / 2)
    closed = morph(np.pad(mask, margin).view(np.uint8), cv2.MORPH_CLOSE, width_px)
    return np.ascontiguousarray(closed[margin:-margin, margin:-margin]).view(bool)


def grown(mask: Mask, by_px: float) -> Mask:
    return morph(mask.view(np.uint8), cv2.MORPH_DILATE, 2 * by_px + 1).view(bool)


def share_nearby(mask: Mask, width_px: float) -> Pixels:
    """In percent of a square around each pixel."""
    side = 2 * int(width_px / 2) + 1
    return np.asarray(cv2.blur(mask.view(np.uint8) * np.uint8(100), (side, side)), np.uint8)


def without_specks(mask: Pixels, min_area_px: float) -> Pixels:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask)
    is_kept = (stats[:, cv2.CC_STAT_AREA] >= min_area_px).astype(np.uint8)
    is_kept[0] = 0
    return np.asarray(is_kept[np.asarray(labels, np.int32)])


def pieces(mask: Mask, min_area_px: float, margin_px: int = 0) -> Iterator[Piece]:
    if not mask.any():
        return
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label, (x, y, width, height, area_px) in enumerate(stats.tolist()):
        if label and area_px >= min_area_px:
            window = np.s_[
                max(y - margin_px, 0) : y + height + margin_px, max(x - margin_px, 0) : x + width + margin_px
            ]
            yield Piece(window, np.equal(labels[window], label))


def joined(parts: Iterator[Piece], like: Mask) -> Mask:
    whole = np.zeros_like(like)
    for window, mask in parts:
        whole[window] |= mask
    return whole


def touching(mask: Mask, seeds: Mask, min_area_px: float = 0) -> Mask:
    """The pieces of the mask that hold a seed."""
    parts = pieces(mask & seeds.any(), min_area_px)
    return joined((part for part in parts if seeds[part.window][part.mask].any()), mask)
