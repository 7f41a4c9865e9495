"""The state that a process shares. Run as a program, this prints what importing each of our modules changes."""

import ast
import importlib
import json
import logging
import os
import signal
import sys
import threading
import warnings
from pathlib import Path

import cv2
import pydicom
from PIL import Image
from pynetdicom import _config, dimse_messages

ROOT = Path(__file__).parents[2]
PACKAGES = ("histogate", "worker", "dicom_io", "pipeline")


def snapshot():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "environment": dict(os.environ),
        "Pillow's limit": Image.MAX_IMAGE_PIXELS,
        "pydicom's settings": dict(vars(pydicom.config.settings)),
        "pynetdicom's settings": {name: entry for name, entry in vars(_config).items() if name.isupper()},
        "pynetdicom's files": dimse_messages.NamedTemporaryFile,
        "OpenCV's threads": cv2.getNumThreads(),
        "warning filters": list(warnings.filters),
        "loggers": {
            logger.name: state
            for logger in loggers
            if isinstance(logger, logging.Logger)
            and any(state := (logger.level, logger.disabled, list(logger.handlers), list(logger.filters)))
        },
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "hooks": (sys.excepthook, threading.excepthook),
        "threads": threading.active_count(),
    }


def changed_by(action):
    before = snapshot()
    action()
    return [name for name, state in snapshot().items() if state != before[name]]


def load_libraries(path):
    """What other libraries do as they load is not ours to answer for. False if it needs the `encoders` extra."""
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            library = (getattr(node, "module", None) or node.names[0].name).partition(".")[0]
            if library in ("torch", "timm", "transformers"):
                return False
            if library not in PACKAGES:
                exec(ast.unparse(node), {})
    return True


def main():
    paths = [path for package in PACKAGES for path in sorted((ROOT / package).rglob("*.py")) if load_libraries(path)]
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths]
    changes = {
        name: changed for name in names if (changed := changed_by(lambda name=name: importlib.import_module(name)))
    }
    print(json.dumps({"modules": len(names), "changes": changes, "onnxruntime": "onnxruntime" in sys.modules}))


if __name__ == "__main__":
    main()
