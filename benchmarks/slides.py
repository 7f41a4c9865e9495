"""Whole commands on whole slides, beside WSInfer and beside the network alone."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import tifffile

from benchmarks.common import compare, line, run_measured, timed_s
from dicom_io.header import pixel_size
from dicom_io.reading.frames import Frames
from dicom_io.writing.images import TILE_PX
from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime, has_gpu, usable_cores
from tests.support.service import HISTOGATE
from worker.intake.files.inputs import open_one

# A card needs more tissue for its start not to dominate.
TINY_MM2, SHARED_MM2, LARGE_MM2 = (10, 100, 225) if has_gpu() else (1, 8, 225)
# Batch size and loading processes. The fastest counts.
PEER_SETTINGS = [(128, usable_cores()), (256, usable_cores() // 2)] if has_gpu() else [(4, 0), (4, 1), (32, 0), (32, 1)]
PEER = Path(__file__).with_name("wsinfer_peer.py")


def measure(workbench):
    tiny, shared, large = (workbench.slide(area_mm2) for area_mm2 in (TINY_MM2, SHARED_MM2, LARGE_MM2))
    tiny_s, settings = min((wsinfer(workbench, tiny, own)[0], own) for own in PEER_SETTINGS)
    peer_s, patch_count = wsinfer(workbench, shared, settings)
    peer = f"WSInfer, {patch_count} patches in batches of {settings[0]}, {settings[1]} loaders"

    for precision, goal in (("auto", "2×"), ("int8", "3×")):
        seconds, _ = histogate_s(workbench, "paper", shared, precision)
        compare(f"`paper` preset, {SHARED_MM2} mm², precision {precision}", seconds, peer, peer_s, "s", goal)
        if precision == "auto":
            beside_network(workbench, "paper", shared, seconds, "10%")
    # The peer's start would be small on a large slide, so it is left out of the peer's rate but not out of ours.
    areas_mm2 = [histogate_s(workbench, "default", slide, "auto")[1] for slide in (tiny, shared)]
    peer_rate = (areas_mm2[1] - areas_mm2[0]) / (peer_s - tiny_s)
    for precision in ("auto", "int8"):
        seconds, area_mm2 = histogate_s(workbench, "default", large, precision)
        work = f"Default model, {area_mm2:.0f} mm² in {seconds:.0f} s, precision {precision}"
        compare(work, area_mm2 / seconds, "WSInfer, without its start", peer_rate, "mm²/s", "30×")
        if precision == "auto":
            beside_network(workbench, "default", large, seconds, "35%")


def histogate_s(workbench, preset, slide, precision):
    """Also returns the area of tissue."""
    model = workbench.model(preset)
    # The first use of a precision converts the graph.
    Model(model, Runtime(precision=precision))
    command = (HISTOGATE, "analyze", slide, "--model", model, "--json", "--out", workbench.scratch())
    seconds, _, output = run_measured(*command, env=os.environ | {"HISTOGATE_PRECISION": precision})
    return seconds, json.loads(output)["tissue_mm2"]


def wsinfer(workbench, slide, settings):
    """Seconds, and the number of patches."""
    peer = (workbench.wsinfer_python, PEER)
    network = workbench.once("inception.pt", lambda out: run_measured(*peer, "export", out))
    tiff = workbench.once(f"{slide.name}-tiff", lambda out: write_tiff(slide, out))
    command = (*peer, "infer", network, tiff, workbench.scratch(), *settings)
    seconds, _, output = run_measured(*command, stderr=subprocess.DEVNULL)
    return seconds, int(output.split()[-1])


def write_tiff(slide, folder):
    """The very same JPEG tiles."""
    folder.mkdir()
    with tifffile.TiffWriter(folder / "slide.tiff") as tiff:
        for index, level in enumerate(sorted(map(Frames, slide.iterdir()), key=lambda level: -level.count)):
            tiff.write(
                map(level.read, range(level.count)),
                shape=(level.header.TotalPixelMatrixRows, level.header.TotalPixelMatrixColumns, 3),
                dtype=np.uint8,
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 1),
                subfiletype=int(index > 0),
                resolution=[1e4 / size_um for size_um in pixel_size(level.header)],
                resolutionunit="CENTIMETER",
            )


def beside_network(workbench, preset, slide, command_s, goal):
    model, counts = Model(workbench.model(preset), Runtime()), []
    encoder = model.extractor.encoder
    batch = np.random.default_rng(0).integers(
        256, size=(encoder.batch_size, *[encoder.input_px] * 2, 3), dtype=np.uint8
    )
    features, rounds = encoder.encode(batch), 8 * model.threads
    with ThreadPoolExecutor(model.threads) as pool:
        patch_s = timed_s(lambda: list(pool.map(encoder.encode, [batch] * rounds))) / rounds / len(batch)

    def count_patches(patches):
        counts.append(len(patches))
        return np.resize(features, (len(patches), features.shape[1]))

    encoder.encode = count_patches
    analyze(open_one(slide, None), model)
    network_s = patch_s * sum(counts)
    beside = f"ONNX Runtime alone, {sum(counts)} patches"
    share = f"{1 - network_s / command_s:.0%}"
    line(f"Time outside the network, {preset}", f"{command_s:.1f} s", beside, f"{network_s:.1f} s", share, goal)
