"""The demo: the real service and a small archive, in a temporary folder."""

import socket
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from pydicom import uid

from dicom_io.network.dimse.listener import Listener
from dicom_io.network.dimse.sender import Client
from dicom_io.network.incoming import Incoming
from dicom_io.network.peers import Peer
from dicom_io.writing.images import Subject, write_slide
from pipeline.analysis import Model
from pipeline.encoders.runtime import Runtime
from pipeline.errors import HistogateError
from pipeline.model.card import PRESETS, Description, model_folder
from pipeline.synthetic.drawing import TISSUE, synthetic_slide, write_training_set, write_validation_set
from pipeline.training.data.manifest import read_manifest
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.train import Training
from pipeline.training.validate import Validator
from worker.cli.monitor import print_results
from worker.cli.options import announce_console, err, out, settings_from, track
from worker.cli.sending import send_paths
from worker.config.settings import Settings
from worker.context import Context
from worker.intake.files.inputs import open_one
from worker.operating.overview import queue_state
from worker.processes.components import CONSOLE
from worker.processes.supervisor import Supervisor, stop_on_sigterm, worker_components
from worker.results.filters import Filters
from worker.results.queries import find_all
from worker.storage.presence import LISTENER
from worker.storage.spool import private_folder
from worker.storage.states import Status

SYNTHETIC = (
    "These slides are synthetic drawings, and the model was trained on such drawings. It knows nothing of real tissue."
)
# The default rates would take 68 patients, and the demo draws 18.
DEMO_RATES = Rates(miss=0.1, false_alarm=0.1)
LOOPBACK, ARCHIVE = "127.0.0.1", "DEMO_ARCHIVE"


def train_synthetic_model(folder: Path) -> Path:
    """On texture features, so that the demo needs no download. It earns its slide verdicts as a lab's model would."""
    recipe = PRESETS["default"].model_copy(update={"encoder": "pftas", "pca": 20})
    description = Description(
        name="synthetic",
        tissue=TISSUE,
        stain=None,
        training_data="Synthetic drawings.",
        terms="Apache-2.0",
        caveats=(SYNTHETIC,),
    )
    rows = read_manifest(write_training_set(folder / "fields"))
    Training(recipe, description, open_one, Runtime("cpu"), track=track).run(rows, folder / "trained")
    validator = Validator(Model(folder / "trained", Runtime("cpu")), TISSUE, open_one, DEMO_RATES, track=track)
    outcome = validator.run(read_manifest(write_validation_set(folder / "diagnosed")), folder / "model")
    err.print(outcome.validation.record.summary)
    return folder / "model"


def run_demo(paths: list[Path], model: Path | None, mpp: float | None, tissue: str | None, *, once: bool) -> None:
    stop_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="histogate-demo-") as name:
        folder, is_synthetic = Path(name), not paths
        if is_synthetic:
            err.print(SYNTHETIC)
            model, paths = model or train_synthetic_model(folder), [_draw_slides(folder / "slides")]
        reports = private_folder(folder / "archive")
        classes = [uid.Comprehensive3DSRStorage, uid.SegmentationStorage]
        archive = Listener(
            ARCHIVE,
            Incoming(private_folder(folder / "incoming"), 0),
            lambda path, _: _keep(path, reports),
            sop_classes=classes,
        )
        # Built without the environment: the demo must never touch a real database or archive.
        own = settings_from(None, tissue=tissue)
        settings = Settings.model_construct(
            data_dir=folder / "data",
            dicom_port=_free_port(),
            http_port=_free_port(),
            send_to=[f"{ARCHIVE}@{LOOPBACK}:{archive.start(LOOPBACK, 0)}"],
            model=model and model_folder(model, Path.cwd()),
            tissue=TISSUE if is_synthetic else own.tissue,
            weights_dir=own.weights_dir,
            quiet_period_s=3,
            min_free_gb=0.1,
        )
        context = Context.create(settings)
        try:
            with Supervisor(context, [LISTENER, *worker_components(context), *([] if once else [CONSOLE])]):
                refused = send_paths(
                    paths,
                    Client(Peer(settings.ae_title, LOOPBACK, settings.dicom_port), "DEMO_SCANNER"),
                    mpp,
                    Subject(),
                )
                _wait_until_idle(context)
                records = list(find_all(context.database, Filters()))
                print_results(records)
                out.print(
                    f"The archive received {len(list(reports.iterdir()))} reports and heat maps."
                    + (f" {SYNTHETIC}" if is_synthetic else "")
                )
                if not once:
                    announce_console(context)
                    err.print(
                        f"It also takes images at {settings.ae_title}@{LOOPBACK}:{settings.dicom_port}. "
                        "Ctrl-C stops it and deletes its data."
                    )
                    with suppress(KeyboardInterrupt):
                        threading.Event().wait()
        finally:
            archive.stop()
    if not records or any(record.status == Status.FAILED for record in records):
        raise HistogateError(f"Some images failed, and {refused} were not sent. The lines above say why.")


def _keep(path: Path, folder: Path) -> None:
    path.rename(folder / path.name)


def _draw_slides(folder: Path) -> Path:
    for seed, kind in enumerate(track(["NORMAL", "LESION"], 2, "Drawing slides")):
        subject = Subject(f"SYNTHETIC-{kind}", f"Synthetic^{kind.title()}", f"DEMO-{seed + 1}", f"DEMO-{seed + 1}-A")
        write_slide(synthetic_slide(seed, lesion=kind == "LESION"), subject, folder / kind)
    return folder


def _free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def _wait_until_idle(context: Context) -> None:
    while True:
        with context.database.read() as connection:
            state = queue_state(connection, context.settings)
        unfinished = (state.counts[status] for status in (Status.RECEIVING, Status.QUEUED, Status.RUNNING))
        if not any(unfinished) and not any(destination.pending for destination in state.destinations):
            return
        time.sleep(0.2)
