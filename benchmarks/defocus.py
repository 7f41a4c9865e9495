"""Blurs part of a slide at full size while it is read, so that no blurred copy has to be written."""

import math

import cv2
import numpy as np

from pipeline.slides.protocol import Box, Reading

JPEG_QUALITY = 80


def disk_over(tissue, share, seed):
    """A disk around a random point of the tissue, which holds that share of it."""
    places = np.argwhere(tissue)
    row, column = places[np.random.default_rng(seed).integers(len(places))]
    radius_px = np.quantile(np.hypot(*(places - [row, column]).T), share)
    rows, columns = np.ogrid[: tissue.shape[0], : tissue.shape[1]]
    return (rows - row) ** 2 + (columns - column) ** 2 <= radius_px**2


class Defocused:
    """`where` is a mask over the whole slide, at any size. What is blurred is compressed again, as a scanner would."""

    def __init__(self, slide, where, sigma_um):
        self._slide, self._where, self._sigma_um = slide, where, sigma_um

    def __getattr__(self, name):
        return getattr(self._slide, name)

    def read(self, box, width_px, height_px):
        reading, scale = self._slide.read(box, width_px, height_px), box.width / width_px
        rows = (box.y + np.arange(height_px) * scale) * self._where.shape[0] / self.height_px
        columns = (box.x + np.arange(width_px) * scale) * self._where.shape[1] / self.width_px
        inside = self._where.take(rows.astype(int), 0, mode="clip").take(columns.astype(int), 1, mode="clip")
        sigma_px = self._sigma_um / self.pixel_size.x_um / scale
        if sigma_px < 0.3 or not inside.any():
            return reading
        margin = math.ceil(3 * sigma_px)
        reach = round(margin * scale)
        wider = Box(box.x - reach, box.y - reach, box.width + 2 * reach, box.height + 2 * reach)
        pixels = self._slide.read(wider, width_px + 2 * margin, height_px + 2 * margin).pixels
        soft = cv2.GaussianBlur(pixels, (0, 0), sigma_px)[margin:-margin, margin:-margin, ::-1]
        stored = cv2.imencode(".jpg", soft, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
        return Reading(
            np.where(inside[..., None], cv2.imdecode(stored, cv2.IMREAD_COLOR_RGB), reading.pixels), reading.unread
        )
