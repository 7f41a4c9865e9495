import os
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

from dicom_io.header import lenient_values
from dicom_io.network.dimse.transport import patch_pynetdicom
from dicom_io.writing.images import Subject, write_slide
from pipeline.analysis import Model
from pipeline.encoders.backbones import backbone_graph
from pipeline.encoders.runtime import Runtime
from pipeline.encoders.telemetry import switch_telemetry_off
from pipeline.errors import ModelError
from pipeline.synthetic.drawing import TISSUE, synthetic_slide
from tests.support.servers import Archive, Postgres, Redis
from tests.support.service import Service
from worker.cli.demo import train_synthetic_model

# It outlasts the run, so that a machine downloads the weights once.
CACHE = Path(tempfile.gettempdir()) / f"histogate-test-cache-{os.getuid()}"


def pytest_configure():
    """Before any test module is imported, since libraries read these as they load."""
    switch_telemetry_off()
    CACHE.mkdir(0o700, exist_ok=True)
    os.environ.update(XDG_CACHE_HOME=str(CACHE), HF_HUB_CACHE=str(CACHE / "huggingface" / "hub"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI has every server and all the data, so a skip there means that something went missing."""
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {report.longrepr[2]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"model_dir", "weights", "postgres_server"} & set(item.fixturenames):
            item.add_marker("slow")


@pytest.fixture(scope="session", autouse=True)
def _no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith("HISTOGATE_") and name != "HISTOGATE_TEST_DATA":
                patch.delenv(name)
        yield


@pytest.fixture(scope="session", autouse=True)
def _libraries_as_in_the_service():
    patch_pynetdicom()
    with lenient_values:
        yield


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("HISTOGATE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
    if not folder.is_dir():
        pytest.skip("needs the test data; set HISTOGATE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def weights():
    try:
        with FileLock(CACHE / "weights.lock"):
            return {name: backbone_graph(name, None) for name in ("dino", "inception")}
    except ModelError as error:
        pytest.skip(f"needs the published weights: {error}")


@pytest.fixture(scope="session")
def model_dir(tmp_path_factory):
    """Trained on synthetic fields and validated on synthetic slides, which lie beside it."""
    own = tmp_path_factory.getbasetemp()
    # The processes of one run share it, so no test may change it.
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "synthetic"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        return folder / "model" if (folder / "model").exists() else train_synthetic_model(folder)


@pytest.fixture(scope="session")
def model(model_dir):
    return Model(model_dir, Runtime("cpu"))


@pytest.fixture(scope="session")
def lesion_slide(tmp_path_factory):
    subject = Subject("P-LESION", "Synthetic^Lesion", "ACC-1", "GLASS-1")
    return write_slide(synthetic_slide(1, lesion=True), subject, tmp_path_factory.mktemp("lesion"))


@pytest.fixture(scope="session")
def postgres_server():
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.new_database()


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    return {"database_url": request.getfixturevalue("postgres_url")} if request.param == "postgresql" else {}


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path) as server:
        yield server


@pytest.fixture(params=["embedded", "production"])
def stack(request):
    """Settings for SQLite with the embedded broker, and for PostgreSQL with Redis."""
    if request.param == "embedded":
        return {}
    return {"database_url": request.getfixturevalue("postgres_url"), "broker_url": request.getfixturevalue("redis").url}


@pytest.fixture
def archive():
    with Archive() as server:
        yield server


@pytest.fixture
def bare_lab(tmp_path, database):
    """A site that analyzes nothing, and so needs no trained model."""
    with closing(Service(tmp_path / "bare", **database)) as lab:
        yield lab


@pytest.fixture
def service(tmp_path, model_dir):
    """Makes a site in a temporary folder, and ends its processes afterwards."""
    made = []

    def make(**settings):
        made.append(Service(tmp_path / f"site-{len(made)}", **{"model": str(model_dir), "tissue": TISSUE, **settings}))
        return made[-1]

    yield make
    for one in made:
        one.close()
