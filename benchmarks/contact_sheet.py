"""Small pictures of many slides with their masks, to be looked at."""

import cv2
import numpy as np

WIDTH_PX, HEIGHT_PX, CAPTION_PX, COLUMNS, ROWS = 330, 270, 16, 6, 6


def marked(pixels, maps):
    """Glass is gray-green, fat yellow, blur blue, ink red, and folds are green."""
    scale = min((WIDTH_PX - 4) / pixels.shape[1], (HEIGHT_PX - CAPTION_PX) / pixels.shape[0])

    def small(picture):
        return cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    picture = small(pixels).astype(float)
    for mask, color, opacity in (
        (~maps.tissue, (60, 110, 110), 0.5),
        (maps.fat, (255, 220, 0), 0.35),
        (maps.blurred, (0, 90, 255), 0.9),
        (maps.inked, (255, 0, 0), 0.8),
        (maps.folded, (0, 255, 0), 1),
    ):
        picture += small(mask * np.uint8(255))[..., None] / 255 * opacity * (color - picture)
    return picture.astype(np.uint8)


def write_sheets(named_pictures, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for start in range(0, len(named_pictures), ROWS * COLUMNS):
        sheet = np.full((ROWS * HEIGHT_PX, COLUMNS * WIDTH_PX, 3), 90, np.uint8)
        for (row, column), (name, picture) in zip(np.ndindex(ROWS, COLUMNS), named_pictures[start:], strict=False):
            cell = sheet[row * HEIGHT_PX :, column * WIDTH_PX :]
            cell[CAPTION_PX : CAPTION_PX + picture.shape[0], : picture.shape[1]] = picture
            cv2.putText(cell, name[:40], (0, 12), cv2.FONT_HERSHEY_SIMPLEX, 0.45, (255, 255, 0), 1, cv2.LINE_AA)
        cv2.imwrite(str(folder / f"sheet-{start + 1}.png"), sheet[..., ::-1])
