"""A program that imports Histogate keeps its own settings."""

import json
import os
import subprocess
import sys

import pytest

from tests.support.global_state import ROOT
from tests.support.slides import still

pytestmark = pytest.mark.slow

STRICT_PROGRAM = """
import json, sys
from pathlib import Path
import cv2, highdicom, pydicom
from PIL import Image
import histogate
from tests.support.global_state import snapshot

Image.MAX_IMAGE_PIXELS = 10
pydicom.config.settings.reading_validation_mode = pydicom.config.RAISE
pydicom.config.settings.writing_validation_mode = pydicom.config.RAISE
cv2.setNumThreads(3)
folder, instance, picture = map(Path, sys.argv[1:])
model, before = histogate.load_model(folder), snapshot()
histogate.analyze(picture, model, mpp=1)
saved = histogate.analyze(instance, model).save(instance.with_name("out"))
changes = [name for name, state in snapshot().items() if state != before[name]]
print(json.dumps({"changes": changes, "saved": [path.name for path in saved]}))
"""


def printed(*arguments):
    environment = {name: entry for name, entry in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    return json.loads(subprocess.check_output([sys.executable, *arguments], cwd=ROOT, env=environment))


def test_importing_a_module_changes_nothing_global():
    found = printed("-m", "tests.support.global_state")
    assert found["modules"] > 200
    assert found["changes"] == {}
    assert not found["onnxruntime"], "It must load only after its telemetry is switched off."


def test_a_strict_program_keeps_its_settings_while_we_read_leniently(model_dir, tmp_path):
    picture = next((model_dir.parent / "fields").rglob("*.[pj][np]g"))
    found = printed("-c", STRICT_PROGRAM, model_dir, still(tmp_path, StudyInstanceUID="1.02.3"), picture)
    assert found["changes"] == []
    assert "report.dcm" in found["saved"]
