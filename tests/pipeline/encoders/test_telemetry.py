import os
import subprocess
import sys

import pytest

# Prints the switch as it stands when ONNX Runtime is first looked for.
PROBE = """
import os, sys
class Watch:
    def find_spec(name, path=None, target=None):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
            sys.exit()
sys.meta_path.insert(0, Watch)
from pipeline.encoders import precision, runtime
{call}
"""


@pytest.mark.parametrize(
    "call", ["runtime._open_session(None, None)", "precision.to_float16(None)", "precision.to_int8(None, None)"]
)
def test_telemetry_is_switched_off_before_onnx_runtime_loads(call):
    environment = {name: entry for name, entry in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    printed = subprocess.check_output([sys.executable, "-c", PROBE.format(call=call)], env=environment, text=True)
    assert printed == "1\n"
