import json

import pytest

from pipeline.encoders.importing.recognition import published_named, recognize
from pipeline.encoders.importing.source import find_source
from pipeline.errors import ModelError

HUGE, GIANT = "vit_huge_patch14_224", "vit_giant_patch14_reg4_dinov2"


def source_at(folder, config, processor=None, encoding="utf-8"):
    folder.mkdir(parents=True)
    for name, settings in (("config.json", config), ("preprocessor_config.json", processor)):
        if settings:
            (folder / name).write_text(json.dumps(settings), encoding)
    return find_source(str(folder))


@pytest.mark.parametrize(
    ("folder", "config", "expected"),
    [
        ("Phikon_v2", {"model_type": "dinov2"}, "Phikon-v2"),
        ("MahmoodLab--UNI", None, "UNI"),
        ("H-optimus-0", None, "H-optimus"),
        ("hibou-b", {"model_type": "dinov2"}, "Hibou"),
        ("models--kaiko-ai--midnight/snapshots/0123", {"model_type": "dinov2"}, "Midnight"),
        ("weights", {"model_type": "vit", "_name_or_path": "owkin/phikon"}, "Phikon"),
        ("virchow", {"architecture": HUGE, "pretrained_cfg": {"tag": "virchow_v2"}}, "Virchow2"),
        ("weights", {"architecture": GIANT, "pretrained_cfg": {"mean": [0.707223, 0.578729, 0.703617]}}, "H-optimus"),
    ],
)
def test_a_pathology_encoder_is_recognized(tmp_path, folder, config, expected):
    assert recognize(source_at(tmp_path / folder, config)).name == expected


def test_hibou_is_recognized_by_its_mean(tmp_path):
    source = source_at(tmp_path / "weights", {"model_type": "dinov2"}, {"image_mean": [0.7068, 0.5755, 0.722]})
    assert recognize(source).name == "Hibou"


@pytest.mark.parametrize(("folder", "config"), [("uni", {"architecture": "resnet18"}), ("a", {"model_type": "dinov2"})])
def test_another_model_gets_no_published_settings(tmp_path, folder, config):
    assert recognize(source_at(tmp_path / folder, config)) is None


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_settings_saved_on_windows_are_read(tmp_path, encoding):
    source = source_at(tmp_path / "a", {"model_type": "vit", "_name_or_path": "owkin/phikon"}, encoding=encoding)
    assert recognize(source).name == "Phikon"


def test_like_outranks_the_folders_name(tmp_path):
    source = source_at(tmp_path / "phikon-v2", {"model_type": "dinov2"})
    assert recognize(source, published_named("midnight")).name == "Midnight"


def test_like_must_fit_the_architecture(tmp_path):
    with pytest.raises(ModelError, match="is a resnet18"):
        recognize(source_at(tmp_path / "a", {"architecture": "resnet18"}), published_named("UNI"))


def test_an_unknown_like_gets_the_choices():
    with pytest.raises(ModelError, match="Virchow2"):
        published_named("conch")
