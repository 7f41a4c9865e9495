"""The table of patches, in a form that pandas takes."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from pipeline.findings import PatchTable


class Patches(np.recarray[Any, Any]):
    """A NumPy record array with a row for each patch that the model read. `pandas.DataFrame` takes it as it is.

    Its columns are `x_px`, `y_px`, `width_px` and `height_px` in the full-size image, `tissue_share`,
    `malignancy` (NaN where scores are withheld) and `features`, which holds a vector in each row.
    """

    @classmethod
    def of(cls, table: PatchTable) -> Self:
        """pandas refuses a column with two dimensions, so each vector becomes an object. None is copied."""
        numbers = [(name, table[name].dtype) for name in table.dtype.names or () if name != "features"]
        patches = np.empty(len(table), [*numbers, ("features", object)])
        for name, _ in numbers:
            patches[name] = table[name]
        patches["features"] = np.fromiter(table["features"], object, len(table))
        return patches.view(cls)

    @property
    def features(self) -> NDArray[np.float32]:
        """A matrix with a row for each patch."""
        return np.stack(list(self["features"])) if len(self) else np.empty((0, 0), np.float32)

    def __repr__(self) -> str:
        """A slide's features would fill a notebook."""
        with np.printoptions(threshold=20):
            return super().__repr__()
