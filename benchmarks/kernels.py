"""PFTAS, HLAC and the SVM on one core, beside libraries that give the same values."""

import mahotas
import numpy as np
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC

from benchmarks.common import DATA, bach_rows, best_s, compare
from pipeline.analysis import thread_pool
from pipeline.features import hlac
from pipeline.features.pftas import pftas
from pipeline.model.card import HlacOptions
from pipeline.slides.pixels import resample
from pipeline.slides.stills import open_image
from pipeline.training.fitting.svm import Problem, Projection, Setting
from tests.support.references import plain_hlac


def measure(_workbench):
    paths = sorted(DATA.glob("kather2016/*/*"))
    tiles = np.stack([open_image(path, None).pixels for path in paths])
    with thread_pool(1):
        _pftas(tiles[::50])
        _hlac(hlac.three_levels(resample(open_image(bach_rows()[0].path, None).pixels, 1280, 960), 14))
        _svm(pftas(tiles), np.arange(len(tiles)) < len(tiles) / 2)


def _pftas(tiles):
    def theirs():
        return [np.concatenate([mahotas.features.pftas(tile[..., color]) for color in range(3)]) for tile in tiles]

    assert np.allclose(pftas(tiles), theirs(), rtol=0, atol=1e-12)
    ours_ms, theirs_ms = (1000 * best_s(work) / len(tiles) for work in (lambda: pftas(tiles), theirs))
    compare("PFTAS of a 150 px patch", ours_ms, "mahotas", theirs_ms, "ms", "75×")


def _hlac(levels):
    widths_px = HlacOptions().widths_px
    works = (lambda: hlac.hlac(levels, widths_px, invariant=True), lambda: plain_hlac(levels, widths_px))
    assert np.allclose(works[0](), works[1](), rtol=1e-12)
    ours_ms, theirs_ms = (1000 * best_s(work, 20) for work in works)
    compare("HLAC of 1280 × 960 px, four widths", ours_ms, "Vectorized NumPy", theirs_ms, "ms", "75×")


def _svm(features, targets):
    known, unseen, setting = features[::2], features[1::2], Setting(4, 1, 0)
    ours = Problem(known, targets[::2, None], np.ones(len(known)), 100).fit(setting)
    project, machine = Projection.fit(known, 100), SVC(C=setting.penalty, gamma=setting.gamma)
    theirs = make_pipeline(FunctionTransformer(project), CalibratedClassifierCV(machine, ensemble=False))
    theirs.fit(known, targets[::2])
    machine.fit(project(known), targets[::2])
    assert np.array_equal(ours.decide(unseen)[:, 0] > 0, machine.predict(project(unseen)))
    works = (lambda: expit(ours.decide(unseen)), lambda: theirs.predict_proba(unseen))
    ours_ms, theirs_ms = (1000 * best_s(work, 20) for work in works)
    compare(f"PCA and SVM for {len(unseen):,} patches", ours_ms, "scikit-learn", theirs_ms, "ms", "20×")
