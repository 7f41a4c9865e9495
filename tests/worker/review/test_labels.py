"""A label belongs to a place on the scan."""

import csv

import numpy as np
import pytest
from PIL import Image

from dicom_io.writing.images import Subject
from pipeline.errors import HistogateError
from pipeline.model.card import read_card
from tests.support.labels import counted, set_label, shown, signed_in, summary
from tests.support.slides import still
from worker.upkeep.retention import purge

SQUARE = [[100, 100], [500, 100], [500, 500], [100, 500]]


@pytest.fixture
def lab(service, database, tmp_path):
    lab = service(**database, retention_days=0)
    lab.take(still(tmp_path), still(tmp_path, 1))
    lab.work()
    return lab


@pytest.fixture
def client(lab):
    return signed_in(lab, "Ada")


def draw(client, label="malignant", outline_px=SQUARE, pixels=None):
    pixels = pixels or client.get("/api/results/1/view").json()["tiling"]["pixels"]
    return put(client, label, 0, drawing={"pixels": pixels, "outline_px": outline_px})


def put(client, label, revision, **more):
    return client.put("/api/results/1/labels/drawn-1", json={"label": label, "revision": revision, **more})


def reanalyze(lab):
    lab.run("reanalyze", 1)
    lab.work()


def exported(lab, folder, *options):
    lab.run("labels", "export", folder, *options)
    return list(csv.DictReader((folder / "manifest.csv").read_text().splitlines()))


def test_a_fields_label_outlives_reanalysis_and_stays_on_its_own_scan(lab, client):
    set_label(lab, 1, "malignant")
    reanalyze(lab)
    assert [field["label"] for field in client.get("/api/results/1").json()["fields"]] == ["malignant"]
    assert shown(lab, 2) == []


def test_a_cleared_label_is_gone_and_does_not_come_back(lab):
    set_label(lab, 1, "malignant")
    reanalyze(lab)
    set_label(lab, 3, None)
    reanalyze(lab)
    assert shown(lab) == []
    assert counted(lab) == {}


def test_a_changed_label_is_counted_and_exported_once(lab, tmp_path):
    set_label(lab, 1, "malignant")
    reanalyze(lab)
    set_label(lab, 3, "normal")
    assert [row["label"] for row in exported(lab, tmp_path / "labels")] == ["normal"]
    assert counted(lab) == {"normal": 1}
    assert [(model.fields, model.agreement) for model in summary(lab).models] == [(1, 1)]


def test_a_field_that_is_not_offered_again_is_shown_with_its_own_picture(lab, client):
    set_label(lab, 1, "malignant")
    lab.change("review_fields", x_px=7)
    assert client.get(shown(lab)[0].picture).content == client.get("/api/files/1/field-1.jpg").content


def test_a_drawing_is_exported_after_reanalysis_and_the_purge_without_what_lay_outside(lab, client, tmp_path):
    draw(client, outline_px=SQUARE[:3])
    reanalyze(lab)
    purge(lab.context)
    (row,) = exported(lab, tmp_path / "labels")
    pixels = np.asarray(Image.open(tmp_path / "labels" / row["path"]))
    assert lab.spooled() == []
    assert pixels.shape == (400, 400, 3)
    assert pixels[:100, 300:].mean() < 230
    assert pixels[300:, :100].min() > 250


def test_erasure_takes_the_labels_and_their_pictures(lab, client):
    draw(client).raise_for_status()
    lab.run("erase", "P-0", "--yes")
    assert lab.rows("annotations") + lab.rows("annotation_pictures") == []


def test_a_repeated_request_makes_one_label(lab, client):
    assert [draw(client).status_code for _ in range(2)] == [200, 200]
    assert counted(lab) == {"malignant": 1}


@pytest.mark.parametrize("correction", ["normal", None])
def test_a_late_request_never_undoes_its_correction(lab, client, correction):
    draw(client)
    put(client, correction, 1)
    assert draw(client).status_code == 409
    assert counted(lab) == ({correction: 1} if correction else {})


def test_nor_one_that_went_back_to_the_first_label(lab, client):
    draw(client)
    put(client, "malignant", 1)
    assert put(client, "normal", 1).json()["detail"] == "Ada labeled it malignant in the meantime."


def test_a_drawing_on_pixels_that_are_gone_is_refused(lab, client):
    assert draw(client, pixels="earlier").status_code == 410


def test_tissues_are_counted_and_exported_apart(service, tmp_path):
    lab = service()
    organs = ["COLON", "Sigmoid colon", "BREAST"]
    lab.take(*(still(tmp_path, seed, subject=Subject(f"P-{seed}")) for seed in range(3)))
    lab.work()
    with lab.context.database.write() as connection:
        for number, organ in enumerate(organs, 1):
            connection.exec_driver_sql("UPDATE results SET tissue = ? WHERE id = ?", (organ, number))
    for field in lab.rows("review_fields"):
        set_label(lab, field.id, "normal")
    assert {name: counts[0].patients for name, counts in summary(lab).tissues.items()} == {"colon": 2, "breast": 1}
    with pytest.raises(HistogateError, match=r"colon \(2\), breast \(1\)\. Give --tissue"):
        exported(lab, tmp_path / "all")
    assert len(exported(lab, tmp_path / "colon", "--tissue", "Colon")) == 2


def test_drawn_labels_train_a_model(service, tmp_path):
    lab = service()
    lab.take(*(still(tmp_path, seed, lesion=seed % 2 == 1) for seed in range(1, 11)))
    client, loop = signed_in(lab), [[20, 150], [290, 10], [560, 150], [560, 430], [290, 570], [20, 430]]
    for slide_id in range(1, 11):
        drawing = {"pixels": client.get(f"/api/results/{slide_id}/view").json()["tiling"]["pixels"], "outline_px": loop}
        labeling = {"label": "malignant" if slide_id % 2 else "normal", "drawing": drawing}
        client.put(f"/api/results/{slide_id}/labels/drawn-1", json=labeling).raise_for_status()
    lab.run("labels", "export", tmp_path / "fields")
    lab.run("train", tmp_path / "fields/manifest.csv", "--out", tmp_path / "ours", "--features", "pftas", "--pca", 5)
    assert read_card(tmp_path / "ours").cross_validation["auc"] > 0.9
