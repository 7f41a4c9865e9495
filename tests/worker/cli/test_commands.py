"""The command line, with real files and the usual mistakes."""

import resource
import socket
import subprocess
import sys
import threading
from concurrent.futures import CancelledError
from ctypes.util import find_library
from pathlib import Path

import numpy as np
import openslide
import pydicom.data
import pytest
from PIL import Image

from pipeline.analysis import analyze
from pipeline.encoders.runtime import has_gpu
from pipeline.synthetic.drawing import TISSUE, synthetic_field
from tests.support.reports import validator_errors
from tests.support.servers import Orthanc, program
from tests.support.service import histogate, invoke, json_lines
from tests.support.slides import Level, difference, open_slide, pixels_of
from tests.support.waiting import eventually, free_port
from worker.analysis.model_cache import Models
from worker.config.settings import Settings
from worker.intake.files.inputs import find_inputs
from worker.local.analysis import Analyzer


def analyzed(model_dir, *arguments):
    return json_lines(invoke("analyze", *arguments, "--model", model_dir, "--json").stdout)


def test_image_files_as_people_save_them_give_the_same_result(tmp_path, model_dir):
    image = Image.fromarray(synthetic_field(0, lesion=False))
    turned = Image.Exif()
    turned[0x0112] = 3
    image.save(tmp_path / "plain.png")
    image.convert("RGBA").save(tmp_path / "with alpha.PNG")
    image.save(tmp_path / "packed.tif", compression="tiff_lzw")
    image.rotate(180).save(tmp_path / "turned.png", exif=turned)
    records = analyzed(model_dir, tmp_path, "--mpp", 1)
    assert len(records) == 4
    assert len({(record["verdict"], record["malignancy"]) for record in records}) == 1


def test_bad_files_get_their_reason_and_the_rest_is_analyzed(tmp_path, model_dir, lesion_slide):
    for name in ("empty.dcm", "notes.txt", "broken.png"):
        (tmp_path / name).touch()
    done = invoke(
        "analyze",
        tmp_path,
        lesion_slide[0].parent,
        "--model",
        model_dir,
        "--tissue",
        TISSUE,
        "--json",
        "--out",
        tmp_path / "out",
    )
    records = json_lines(done.stdout)
    assert done.exit_code == 1
    assert [record["status"] for record in records] == ["failed", "failed", "skipped", "analyzed"]
    assert len({tuple(record) for record in records}) == 1
    assert {path.name for path in (tmp_path / "out" / lesion_slide[0].parent.name).iterdir()} == {
        "overview.png",
        "heatmap.png",
        "report.dcm",
        "heatmap.dcm",
        "regions.geojson",
    }


def test_every_real_file_is_analyzed_or_skipped_with_a_true_reason(data, model_dir, tmp_path):
    samples = Path(pydicom.data.__file__).parent
    paths = [*data.glob("dicom/*/*.dcm"), *samples.glob("test_files/SC_*"), *samples.glob("charset_files/chr*.dcm")]
    assert len(paths) > 80
    for path in paths:
        (record,) = analyzed(model_dir, path, "--out", tmp_path)
        header = pydicom.dcmread(path, stop_before_pixels=True)
        is_whole_slide = "Whole Slide" in header.file_meta.MediaStorageSOPClassUID.name
        is_tissue = header.get("SamplesPerPixel") == 3 and (
            header.ImageType[2] == "VOLUME" if is_whole_slide else header.get("NumberOfFrames", 1) == 1
        )
        assert record["status"] == ("analyzed" if is_tissue else "skipped"), (
            path.name,
            record["reason"],
        )
        assert bool(record["reason"]), (
            path.name,
            record["reason"],
        )
    reports = list(tmp_path.glob("*/report.dcm"))
    assert len(reports) > 35
    assert {
        path.parent.name: errors for path in reports if (errors := validator_errors(pydicom.dcmread(path), tmp_path))
    } == {}


@pytest.mark.slow
@pytest.mark.parametrize("converter", ["orthanc", "wsidicomizer"])
def test_converted_slides_match_their_svs_original(data, tmp_path, model_dir, converter):
    original, folder = data / "dicom/vendor-formats/CMU-1-Small-Region.svs", tmp_path / "slide"
    if not find_library("openslide" if converter == "orthanc" else "turbojpeg"):
        pytest.skip("needs libopenslide and libturbojpeg")
    if converter == "orthanc":
        folder.mkdir()
        command = [
            program("OrthancWSIDicomizer"),
            "--openslide=libopenslide.so.0",
            "--pyramid=1",
            # Its width runs along the image's rows.
            "--imaged-width=1.48053",
            "--imaged-height=1.10778",
            f"--folder={folder}",
            original,
        ]
    else:
        command = [Path(sys.executable).with_name("wsidicomizer"), "-i", original, "-o", folder]
    subprocess.run(command, check=True, capture_output=True)
    with openslide.OpenSlide(original) as slide:
        truth = np.asarray(slide.read_region((0, 0), 0, slide.dimensions).convert("RGB"))
    assert difference(pixels_of(open_slide(folder)), truth) < 3
    (record,) = analyzed(model_dir, folder, "--out", tmp_path / "out")
    assert record["tissue_mm2"] == pytest.approx(
        analyzed(model_dir, original, "--mpp", 0.499)[0]["tissue_mm2"], rel=0.1
    )
    assert validator_errors(pydicom.dcmread(*tmp_path.glob("out/*/report.dcm")), tmp_path) == []


@pytest.mark.slow
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path, model_dir):
    level = Level(downsample=4)
    for number, attributes in enumerate(
        [
            {"TotalPixelMatrixColumns": 2**31, "TotalPixelMatrixRows": 2**31},
            {"TotalPixelMatrixColumns": 90_000, "TotalPixelMatrixRows": 90_000, "Rows": 1, "Columns": 1},
            {"Rows": 65_000, "Columns": 65_000},
            {"TotalPixelMatrixColumns": 1_900_000},
        ]
    ):
        spacing = (
            Level().header.SharedFunctionalGroupsSequence
            if number == 0
            else level.header.SharedFunctionalGroupsSequence
        )
        spacing[0].PixelMeasuresSequence[0].PixelSpacing = [0.001, 0.001]
        level.copy(SeriesInstanceUID=f"1.{number}", SharedFunctionalGroupsSequence=spacing, **attributes).save(tmp_path)

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    records = json_lines(
        histogate("analyze", tmp_path, "--model", model_dir, "--json", check=False, preexec_fn=cap).stdout
    )
    assert [(record["status"], "the limit is" in record["reason"]) for record in records] == [("failed", True)] * 4


@pytest.mark.slow
def test_the_usual_mistakes_get_a_message_and_no_traceback(service, tmp_path, lesion_slide):
    lab = service()
    (tmp_path / "typo.toml").write_text("dicom_prot = 1")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        mistakes = [
            (["listen", "--config", lab.config, "--dicom-port", port], "already in use"),
            (["console", "--config", lab.config, "--http-port", port], "already in use"),
            (["work", "--config", lab.config, "--model", tmp_path], "not a model bundle"),
            (["serve", "--config", tmp_path / "typo.toml"], "Did you mean dicom_port"),
            (["status", "--data-dir", tmp_path / "nowhere"], "no Histogate database"),
            (["send", lesion_slide[2], "--to", f"PACS@127.0.0.1:{free_port()}"], "Cannot reach"),
            (["send", lesion_slide[2], "--to", "localhost:104"], "not AET@HOST:PORT"),
            (["analyze", tmp_path / "gone"], "does not exist"),
            (["train", tmp_path / "gone.csv", "--out", tmp_path / "model"], "Cannot read"),
            (["train", tmp_path, "--out", tmp_path / "model"], "Name the manifest's CSV file"),
            (["retry", 7, "--config", lab.config], "no slide 7"),
        ]
        for arguments, words in mistakes:
            done = histogate(*arguments, check=False)
            assert done.returncode == 1, done.stderr
            assert words in done.stderr, done.stderr


def test_stopping_does_not_wait_for_the_slide_in_hand(monkeypatch, tmp_path, model, lesion_slide):
    started, cancelled = threading.Event(), threading.Event()

    def endless_for_slides(slide, model, progress, *others):
        if slide.is_whole_slide:
            started.set()
            try:
                eventually(lambda: progress(0))
            except CancelledError:
                cancelled.set()
                raise
        return analyze(slide, model, progress, *others)

    monkeypatch.setattr("pipeline.batch.analyze", endless_for_slides)
    Image.fromarray(synthetic_field(0, lesion=False)).save(tmp_path / "first.png")
    settings, inputs = Settings(threads=2), find_inputs([tmp_path / "first.png"]) + find_inputs(lesion_slide)
    records = Analyzer(settings, Models(settings), None, model).analyze_all(inputs, None, lambda _share: None, print)
    assert next(records).status == "analyzed"
    started.wait()
    records.close()
    assert cancelled.is_set()


@pytest.mark.slow
def test_doctor_says_what_fails_and_how_to_mend_it(service, tmp_path):
    with Orthanc(tmp_path) as orthanc:
        lab = service(send_to=[orthanc.address, orthanc.web_url])
        healthy = lab.run("doctor")
    assert healthy.exit_code == 0
    assert healthy.stdout.count("ok  ") == 8
    lab.configure(broker_url=f"redis://127.0.0.1:{free_port()}", min_free_gb=1e9, model="gone", device="cuda")
    broken = lab.run("doctor")
    assert broken.exit_code == 1
    assert broken.stdout.count("FAIL") == (5 if has_gpu() else 6)
    for words in ("Start Redis", "Free some space", "knows us as HISTOGATE"):
        assert words in broken.stdout
