"""Says in words where on a picture something lies."""

import cv2
import numpy as np

from pipeline.arrays import Mask

NINTHS = (
    *("upper left", "top", "upper right"),
    *("left", "center", "right"),
    *("lower left", "bottom", "lower right"),
)
MAX_NAMED, MIN_SHARE_NAMED = 3, 0.75


def place_in_words(mask: Mask, picture: str = "the image") -> str:
    """Names the fewest ninths of the picture that hold most of the mask."""
    amounts = cv2.resize(mask.astype(np.float32), (3, 3), interpolation=cv2.INTER_AREA).ravel()
    fullest = np.argsort(-amounts, kind="stable")
    count = 1 + int(np.searchsorted(np.cumsum(amounts[fullest]), MIN_SHARE_NAMED * amounts.sum()))
    if count > MAX_NAMED:
        return f"in many parts of {picture}"
    *others, last = (NINTHS[ninth] for ninth in fullest[:count])
    return f"at the {' and '.join(filter(None, [', '.join(others), last]))} of {picture}"
