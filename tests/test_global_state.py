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
import json, sys, warnings
from pathlib import Path
import cv2, pydicom
from PIL import Image
from tests.support.global_state import snapshot
from dicom_io.header import read_header, text
from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime
from tests.support.slides import open_slide

Image.MAX_IMAGE_PIXELS = 10
pydicom.config.settings.reading_validation_mode = pydicom.config.RAISE
cv2.setNumThreads(3)
model, *paths = map(Path, sys.argv[1:])
model, before = Model(model, Runtime("cpu")), snapshot()
for path in paths:
    analyze(open_slide(path), model)
changes = [name for name, state in snapshot().items() if state != before[name]]
print(json.dumps({"changes": changes, "study": text(read_header(paths[0]), "StudyInstanceUID")}))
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
    found = printed("-c", STRICT_PROGRAM, model_dir, still(tmp_path, StudyInstanceUID="1.02.x"), picture)
    assert found == {"changes": [], "study": "1.02.x"}
