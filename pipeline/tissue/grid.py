"""How an image is cut into fields, and a field into patches."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from pipeline.model.card import Recipe
from pipeline.slides.protocol import Box, Slide

# A remainder up to this share of a patch is left as gaps rather than given another row of patches.
GAP_SHARE = 0.15

Cell = tuple[int, int]


def around(cell: Cell) -> list[Cell]:
    """The cell, and those that touch it at an edge or a corner."""
    return [(cell[0] + down, cell[1] + right) for down in (-1, 0, 1) for right in (-1, 0, 1)]


def patch_offsets(length_px: int, patch_px: int) -> list[int]:
    """Spread evenly: 150 px patches lie 5 × 3 on a 700 × 460 image, as in the paper."""
    count = max(1, math.ceil(length_px / patch_px - GAP_SHARE))
    return [round(offset) for offset in np.linspace(0, max(length_px - patch_px, 0), count)]


@dataclass(frozen=True)
class Grid:
    """Fields that are each a whole number of the image's own pixels, starting at its corner."""

    rows: int
    columns: int
    cell_width_px: int
    cell_height_px: int
    # One field at the model's scale.
    field_width_px: int
    field_height_px: int
    patch_px: int

    @classmethod
    def over(cls, slide: Slide, recipe: Recipe) -> Self:
        assert slide.pixel_size
        columns, cell_width, field_width = _divide(slide.width_px, slide.pixel_size.x_um, slide.is_whole_slide, recipe)
        rows, cell_height, field_height = _divide(slide.height_px, slide.pixel_size.y_um, slide.is_whole_slide, recipe)
        return cls(rows, columns, cell_width, cell_height, field_width, field_height, recipe.patch_px)

    def box(self, cell: Cell) -> Box:
        return Box(cell[1] * self.cell_width_px, cell[0] * self.cell_height_px, self.cell_width_px, self.cell_height_px)

    @cached_property
    def patch_grid(self) -> tuple[int, int]:
        """Rows and columns of patches in one field."""
        return len(self._patch_spans[0]), len(self._patch_spans[1])

    def patch_box(self, cell: Cell, place: Cell) -> Box:
        """`place` is the patch's row and column within its field."""
        (y, height), (x, width) = self._patch_spans[0][place[0]], self._patch_spans[1][place[1]]
        field = self.box(cell)
        return Box(field.x + x, field.y + y, width, height)

    @cached_property
    def _patch_spans(self) -> list[list[tuple[int, int]]]:
        """Down and across a field: where each patch starts, and its length, in the image's own pixels."""
        sides = ((self.field_height_px, self.cell_height_px), (self.field_width_px, self.cell_width_px))
        return [
            [
                (round(offset * cell_px / field_px), min(round(self.patch_px * cell_px / field_px), cell_px))
                for offset in patch_offsets(field_px, self.patch_px)
            ]
            for field_px, cell_px in sides
        ]


def _divide(length_px: int, size_um: float, is_whole_slide: bool, recipe: Recipe) -> tuple[int, int, int]:
    scale, field_px = size_um / recipe.scale_mpp, recipe.field_patches * recipe.patch_px
    if is_whole_slide:
        cell_px = max(1, round(field_px / scale))
        return -(-length_px // cell_px), cell_px, field_px
    # A still image is shared out evenly, so one the size of a training image is exactly one field.
    count = max(1, int(length_px * scale / field_px + 0.25))
    cell_px = -(-length_px // count)
    return count, cell_px, max(1, round(cell_px * scale))
