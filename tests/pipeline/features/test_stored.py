"""Measurements survive as bytes, and are never mixed with others."""

from dataclasses import fields, replace

import numpy as np
import pytest

from pipeline.errors import UnreadableError
from pipeline.features.examination import Measurements
from pipeline.features.fields import Field
from pipeline.features.stored import feature_key, pack_measurements, unpack_measurements
from pipeline.findings import Flaws
from pipeline.model.bundle import load_bundle
from pipeline.model.card import PRESETS, HlacOptions
from tests.support.measurements import measurements
from tests.support.scores import FEATURES

RECIPE = PRESETS["default"]


def stored(measured):
    return unpack_measurements(pack_measurements(measured, "key"), "key")


@pytest.mark.parametrize("name", [column.name for column in fields(Field)])
def test_each_part_of_a_field_comes_back(name):
    whole, second, third = measurements(0).fields[:3]
    given = [whole, replace(second.only(np.arange(9) > 3), spoiled_share=0.3), third.only(np.zeros(9, bool))]
    for before, after in zip(given, stored(Measurements(given, Flaws())).fields, strict=True):
        np.testing.assert_allclose(getattr(after, name), getattr(before, name), atol=0.015)


def test_a_slide_without_tissue_keeps_its_flaws():
    empty = Measurements([], Flaws(missing="A level is missing.", needs_rescan=np.True_))
    assert stored(empty) == empty


def test_a_slide_of_100_mm2_takes_little_room():
    assert len(pack_measurements(measurements(0, side=12, size=384), "key")) < 600_000


def test_features_that_were_made_in_another_way_are_refused():
    with pytest.raises(UnreadableError, match="another way"):
        unpack_measurements(pack_measurements(measurements(0), "key"), "other")


@pytest.mark.parametrize("damage", [lambda whole: whole[:-99], lambda whole: whole[:2000] + b"??" + whole[2002:]])
def test_damage_is_noticed(damage):
    with pytest.raises(UnreadableError, match="damaged"):
        unpack_measurements(damage(pack_measurements(measurements(0), "key")), "key")


def test_each_way_of_measuring_has_its_own_key():
    recipes = [{}, {"mpp": 1}, {"patch_px": 150}, {"field_patches": 2}, {"hlac": HlacOptions()}]
    sources = [{"precision": "int8"}, {"encoder": "other"}, {"preprocessing_version": 0}, {"quality_version": 0}]
    keys = [feature_key(RECIPE.model_copy(update=change), FEATURES, None) for change in recipes]
    keys += [feature_key(RECIPE, FEATURES.model_copy(update=change), None) for change in sources]
    keys.append(feature_key(RECIPE, FEATURES, load_bundle(None).heads.relevance))
    assert len(set(keys)) == len(keys)


def test_what_is_fitted_leaves_the_key_alone():
    other = RECIPE.model_copy(update={"pca": 5, "hlac": RECIPE.hlac.model_copy(update={"sigmas": 9})})
    assert feature_key(other, FEATURES, None) == feature_key(RECIPE, FEATURES, None)
