"""Runs an ONNX encoder on CUDA or on the CPU."""

import ctypes
import logging
import os
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.encoders.telemetry import switch_telemetry_off
from pipeline.errors import ModelError
from pipeline.model.card import CustomInput, Precision
from pipeline.model.encoder_files import encoder_files
from pipeline.slides.pixels import resample

log = logging.getLogger(__name__)

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
CUDA_BATCH_SIZE = 128
CPU_BATCH_SIZE = 9
OUT_OF_MEMORY_SIGNS = ("out of memory", "failed to allocate", "alloc_failed")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@dataclass(frozen=True)
class Runtime:
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: int = field(default_factory=usable_cores)
    weights_dir: Path | None = None
    precision: Literal["auto"] | Precision = "auto"

    @property
    def wants_gpu(self) -> bool:
        """CUDA has no kernels for our eight-bit graphs."""
        return self.device != "cpu" and self.precision != "int8" and has_gpu()


class OnnxEncoder:
    def __init__(
        self,
        graph: Path,
        input_px: int,
        runtime: Runtime,
        custom: CustomInput | None = None,
        precision: Precision = "float32",
    ) -> None:
        self.input_px, self.custom, self.precision = input_px, custom, precision
        # ONNX Runtime prints its troubles with CUDA, and standard output is for data.
        with redirect_stdout(sys.stderr):
            self.session = _open_session(graph, runtime)
        self.size_bytes = sum(path.stat().st_size for path in encoder_files(graph).values())
        self.device = "cuda" if self.session.get_providers()[0] == CUDA else "cpu"
        (self._input, *_), self._output = self.session.get_inputs(), self.session.get_outputs()[0].name
        stated_size = self._input.shape[0] if isinstance(self._input.shape[0], int) else None
        self.batch_size = stated_size or (CUDA_BATCH_SIZE if self.device == "cuda" else CPU_BATCH_SIZE)
        # CUDA plans its kernels anew for each shape.
        self._pads_batches = self.device == "cuda" or stated_size is not None
        if custom or self.device == "cuda":
            try:
                self.encode(np.zeros((1, input_px, input_px, 3), np.uint8))
            except Exception as error:  # ONNX Runtime's errors share no base class.
                raise ModelError(f"The encoder does not run on {input_px} px patches: {error}") from error

    def encode(self, patches: Pixels) -> Floats:
        if patches.shape[1] != self.input_px:
            patches = np.stack([resample(patch, self.input_px, self.input_px) for patch in patches])
        features, done = [], 0
        while done < len(patches):
            batch = patches[done : done + self.batch_size]
            try:
                features.append(self._run(batch))
                done += len(batch)
            except Exception as error:
                if self.batch_size == 1 or not any(sign in str(error).lower() for sign in OUT_OF_MEMORY_SIGNS):
                    raise
                self.batch_size //= 2
                log.warning("Out of memory; trying batches of %d.", self.batch_size)
        return np.concatenate(features)

    def _run(self, batch: Pixels) -> Floats:
        count = len(batch)
        feed: Any = (
            np.pad(batch, [(0, self.batch_size - count), (0, 0), (0, 0), (0, 0)]) if self._pads_batches else batch
        )
        if self.custom:
            feed = (feed / np.float32(255) - np.float32(self.custom.mean)) / np.float32(self.custom.std)  # type: ignore[arg-type]
            feed = feed.transpose(0, 3, 1, 2) if self.custom.layout == "NCHW" else feed
            feed = feed.astype(np.float16) if "float16" in self._input.type else feed
        # With bound memory, one thread's copies to and from the card overlap with another's run.
        binding = self.session.io_binding()
        binding.bind_cpu_input(self._input.name, feed := np.ascontiguousarray(feed))
        binding.bind_output(self._output)
        self.session.run_with_iobinding(binding)
        output = binding.copy_outputs_to_cpu()[0][:count]
        # A lab's encoder may end in tokens, led by the class token, or in a feature map.
        return np.asarray(
            output[:, 0] if output.ndim == 3 else output.reshape(count, output.shape[1], -1).mean(2), np.float32
        )


def has_gpu() -> bool:
    """ONNX Runtime lists CUDA whether or not there is a card, so the driver is asked."""
    try:
        return bool(ctypes.CDLL("libcuda.so.1").cuInit(0) == 0)
    except OSError:
        return False


def _open_session(graph: Path, runtime: Runtime) -> Any:
    switch_telemetry_off()
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # On the CPU each of our own threads runs whole fields, which scales better than splitting operators.
    options.intra_op_num_threads = 1
    wants_gpu = runtime.wants_gpu
    if wants_gpu:
        onnxruntime.preload_dlls()
    try:
        session = onnxruntime.InferenceSession(graph, options, providers=[CUDA, CPU] if wants_gpu else [CPU])
    except Exception as error:
        raise ModelError(f"{graph} is missing, or is not an ONNX graph that can be run.") from error
    session.disable_fallback()
    if session.get_providers()[0] != CUDA:
        cause = "CUDA's libraries cannot be loaded; install the `cuda` extra" if wants_gpu else "there is no NVIDIA GPU"
        if runtime.device == "cuda":
            raise ModelError(f"The device is set to cuda, but {cause}.")
        if wants_gpu:
            log.warning("Running on the CPU, because %s.", cause)
    return session
