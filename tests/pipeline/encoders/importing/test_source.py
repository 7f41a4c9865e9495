"""Names as people type them, and a hub on loopback that refuses."""

import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from pipeline.encoders.importing import source
from pipeline.errors import ModelError

REFUSALS = {"gated": (403, "GatedRepo"), "absent": (404, "RepoNotFound"), "blocked": (403, "Other")}
ASK = """
import sys
from pipeline.encoders.importing.source import find_source
from pipeline.errors import ModelError
for name in sys.argv[1:]:
    try:
        find_source(f"lab/{name}")
    except ModelError as error:
        print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        status, code = next((own for name, own in REFUSALS.items() if name in self.path), (404, "Other"))
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def messages(tmp_path_factory):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever).start()
        own = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path_factory.mktemp("hub"))}
        try:
            printed = subprocess.check_output([sys.executable, "-c", ASK, *REFUSALS], env=os.environ | own, text=True)
        finally:
            server.shutdown()
    return dict(zip(REFUSALS, printed.splitlines(), strict=True))


@pytest.mark.parametrize(
    ("name", "cause"), [("gated", "Ask for access"), ("absent", "no such model"), ("blocked", "Cannot download")]
)
def test_a_refusal_says_what_to_do(messages, name, cause):
    assert cause in messages[name]
    assert "HF_TOKEN" in messages[name]
    assert "give its folder" in messages[name]


@pytest.mark.parametrize(
    "typed",
    [
        "MahmoodLab/UNI2-h",
        " mahmoodlab/uni2-h ",
        "UNI2-h",
        "hf-hub:MahmoodLab/UNI2-h",
        "https://huggingface.co/MahmoodLab/UNI2-h/tree/main",
    ],
)
def test_a_name_is_read_as_people_type_it(tmp_path, monkeypatch, typed):
    monkeypatch.setattr(source, "_download", lambda _repository: tmp_path)
    assert source.find_source(typed).name == "MahmoodLab/UNI2-h"


def test_a_missing_folder_is_not_looked_for_on_the_hub(tmp_path):
    with pytest.raises(ModelError, match="neither a folder nor"):
        source.find_source(str(tmp_path / "absent"))


def test_a_file_is_not_a_model(tmp_path):
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(ModelError, match="Give the folder"):
        source.find_source(str(tmp_path / "model.safetensors"))
