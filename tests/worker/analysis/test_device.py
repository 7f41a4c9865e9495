"""A device that fails for good is simulated: from one call on, the encoder fails until the process ends."""

import numpy as np
import pytest

from tests.support.slides import still
from worker.analysis.errors import DeviceError
from worker.analysis.task import AnalysisTask
from worker.storage.tables import now

BREAKS_WHEN_ASKED = """
import os, sys
from pathlib import Path

if "analysis" in sys.orig_argv:
    from pipeline.features.encoder_choice import PftasEncoder

    encode, trigger, broken = PftasEncoder.encode, Path(os.environ["BREAK_DEVICE"]), []

    def failing(self, patches):
        if trigger.exists():
            trigger.unlink(missing_ok=True)
            broken.append(True)
        if broken:
            raise RuntimeError("CUDA failure 700: an illegal memory access was encountered")
        return encode(self, patches)

    PftasEncoder.encode = failing
"""


def raise_error(patches):
    raise RuntimeError("CUDA failure 700")


def give_nan(patches):
    return np.full((len(patches), 8), np.nan, np.float32)


def break_device(lab, failure):
    analysis_task = AnalysisTask(lab.context, "test")
    analysis_task.models.get(lab.settings.model).extractor.encoder.encode = failure
    lab.change("jobs", due_at=now())
    with pytest.raises(DeviceError):
        analysis_task.run(1)


@pytest.mark.parametrize("failure", [raise_error, give_nan])
def test_a_lasting_error_hands_the_job_back_and_ends_the_process(service, tmp_path, failure):
    lab = service(max_attempts=1)
    lab.take(still(tmp_path))
    break_device(lab, failure)
    assert [(job.status, job.attempts) for job in lab.rows("jobs")] == [("queued", 0)]


def test_a_slide_that_breaks_the_device_each_time_fails_in_the_end(service, tmp_path):
    lab = service(max_attempts=2)
    lab.take(still(tmp_path))
    for _ in range(3):
        break_device(lab, raise_error)
    assert lab.records()[0]["reason"].startswith("Gave up after 2 attempts. The device stopped working")


def test_the_service_restarts_its_analysis_and_no_slide_loses_an_attempt(service, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(BREAKS_WHEN_ASKED)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("BREAK_DEVICE", str(tmp_path / "break"))
    lab = service()
    lab.start()
    first = lab.child("analysis").pid
    (tmp_path / "break").touch()
    assert lab.send(*(still(tmp_path, seed) for seed in range(3))) == []
    assert [record["status"] for record in lab.finished(3)] == ["analyzed"] * 3
    assert [job.attempts for job in lab.rows("jobs")] == [1, 1, 1]
    assert lab.child("analysis").pid != first
