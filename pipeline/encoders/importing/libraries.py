"""Starts PyTorch, timm and transformers, which nothing but an import needs."""

import importlib.util
import logging
import os
import sys
import warnings
from types import ModuleType

from pipeline.encoders.telemetry import switch_telemetry_off
from pipeline.errors import ModelError

LIBRARIES = ("torch", "timm", "transformers", "onnxscript")


def prepare_libraries() -> None:
    """Changes the whole process, and must come before their first import."""
    if missing := [name for name in LIBRARIES if not importlib.util.find_spec(name)]:
        raise ModelError(
            f"Importing an encoder needs {', '.join(missing)}. In Histogate's source folder, run "
            '`pip install -c constraints.txt ".[encoders]"`. Training and analysis need none of this.'
        )
    # Kernels are code that transformers would fetch from the hub.
    os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", USE_HUB_KERNELS="NO", TRANSFORMERS_VERBOSITY="error")
    if not sys.stderr.isatty():
        os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    # timm imports torchvision, whose CUDA build stops in this module beside a CPU build of PyTorch.
    # It only describes operators for object detection, which no encoder uses.
    sys.modules.setdefault("torchvision._meta_registrations", ModuleType("torchvision._meta_registrations"))
    # Its exporter may load ONNX Runtime.
    switch_telemetry_off()
    import torch  # noqa: F401  It sets its loggers' levels as it loads.

    # Their warnings are for their own developers; what matters here is checked and raised.
    warnings.simplefilter("ignore")
    for name in ("torch", "torch.onnx", "timm", "onnxscript", "onnx_ir"):
        logging.getLogger(name).setLevel(logging.ERROR)
