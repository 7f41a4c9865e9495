"""Which bundle a name stands for, and what that bundle is called in a record."""

import json
import shutil

import pytest

from pipeline.model.bundle import ARRAYS_FILE, load_bundle
from pipeline.model.card import CARD_FILE, SHIPPED_MODELS, model_folder


@pytest.fixture
def card(tmp_path):
    return shutil.copytree(SHIPPED_MODELS["breast"], tmp_path / "bundle") / CARD_FILE


@pytest.mark.parametrize("version", ["PREPROCESSING_VERSION", "QUALITY_VERSION"])
def test_a_release_that_judges_differently_changes_the_hash(card, monkeypatch, version):
    before = load_bundle(card.parent).identity
    monkeypatch.setattr(f"pipeline.model.bundle.{version}", 99)
    assert load_bundle(card.parent).identity.hash != before.hash


def test_a_card_that_an_editor_saved_again_keeps_its_hash(card):
    before = load_bundle(card.parent).identity
    card.write_text(json.dumps(json.loads(card.read_text()), indent=4), "utf-8-sig", newline="\r\n")
    assert load_bundle(card.parent).identity == before


def test_a_changed_card_changes_the_hash(card):
    before = load_bundle(card.parent).identity
    card.write_text(json.dumps(json.loads(card.read_text()) | {"tissue": "skin"}))
    assert load_bundle(card.parent).identity.hash != before.hash


def test_a_folder_of_images_does_not_hide_a_shipped_model(tmp_path):
    (tmp_path / "colon").mkdir()
    (tmp_path / "colon/biopsy.svs").touch()
    assert model_folder("colon", tmp_path) == SHIPPED_MODELS["colon"]


@pytest.mark.parametrize("files", [[], [ARRAYS_FILE], [CARD_FILE]])
def test_no_shipped_model_stands_in_for_an_unfinished_one(tmp_path, files):
    (tmp_path / "colon").mkdir()
    for name in files:
        (tmp_path / "colon" / name).touch()
    assert model_folder("colon", tmp_path) == tmp_path / "colon"
