"""One polygon for each piece, which leaves out the holes that matter."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from shapely import Point, Polygon

from pipeline.decision.outlines import MAX_POINTS, longest_diameter, nearest_inside, trace

ROWS, COLUMNS = np.mgrid[:200, :200]


def disc(x, y, radius):
    return np.hypot(COLUMNS - x, ROWS - y) < radius


def enclosed(outline):
    return cv2.fillPoly(np.zeros((200, 200), np.uint8), [(outline - 0.5).round().astype(np.int32)], 1) > 0


@pytest.mark.parametrize("centers", [[(100, 100)], [(100, 70), (100, 130)], [(60, 100), (100, 60), (130, 130)]])
def test_holes_of_glass_stay_outside(centers):
    holes = np.any([disc(x, y, 20) for x, y in centers], axis=0)
    piece = disc(100, 100, 90) & ~holes
    inside = enclosed(trace(piece, holes))
    assert not inside[np.any([disc(x, y, 18) for x, y in centers], axis=0)].any()
    assert inside[piece].mean() > 0.98


def test_other_holes_are_filled():
    assert enclosed(trace(disc(100, 100, 90) & ~disc(100, 100, 5), disc(0, 0, 0)))[100, 100]


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (50, 1)])
def test_the_thinnest_piece_still_has_an_area(shape):
    assert cv2.contourArea(trace(np.ones(shape, bool), np.zeros(shape, bool)).astype(np.float32)) > 0


def test_a_ragged_piece_fits_a_report():
    comb = np.zeros((100, 4000), bool)
    comb[50:], comb[:, ::8] = True, True
    assert len(trace(comb, np.zeros_like(comb))) <= MAX_POINTS


@pytest.mark.parametrize(("side_px", "grain_px"), [(60, 0), (150, 1), (600, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_a_spongy_piece_gives_a_simple_polygon_of_its_size(side_px, grain_px, seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(side_px, side_px)), grain_px)
    labels, _ = ndimage.label(noise > np.quantile(noise, 0.25))
    piece = labels == 1 + np.bincount(labels.ravel())[1:].argmax()
    polygon = Polygon(trace(piece, ~piece))
    assert polygon.is_valid
    assert polygon.area == pytest.approx(piece.sum(), rel=0.35)


def test_a_point_that_the_outline_cuts_off_moves_inside():
    outline = np.array([(0, 0), (10, 0), (0, 10)], float)
    assert Polygon(outline).contains(Point(nearest_inside(outline, np.array([6.0, 6.0]))))


def test_the_longest_diameter_is_the_diagonal():
    assert longest_diameter(trace(np.ones((60, 80), bool), np.zeros((60, 80), bool))) == pytest.approx(100, abs=1)
