"""ONNX Runtime calls its maker's telemetry host unless it is told not to before its first import."""

import os


def switch_telemetry_off() -> None:
    """Call this before every import of ONNX Runtime, none of which may be at the top of a module."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
