"""Run with the first release's code: fills a site with scans in every state, and backs it up.

Usage: first_release.py FOLDER POSTGRES_URL
"""

import json
import sys
from pathlib import Path

import numpy as np

from dicom_io.writing.images import Subject, wrap_still
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field, synthetic_slide
from tests.support.servers import Archive
from tests.support.service import Service
from tests.support.slides import Level, save, still
from worker.cli.demo import train_synthetic_model
from worker.operating.actions import act
from worker.review.labels import set_label
from worker.storage.tables import REVISION
from worker.upkeep.retention import purge


def fill(lab, files):
    # 1: purged.
    lab.take(still(files, 1))
    lab.work()
    purge(lab.context)
    lab.configure(retention_days=7)

    # 2: a whole slide with regions and a label. 3: held against it. 4: unfamiliar. 5: failed.
    level = Level(synthetic_slide(1, lesion=True), 2)
    lab.take(level.save(files), level.copy(PatientID="P-OTHER").save(files))
    strange = (synthetic_field(0, lesion=False)[..., [0, 2, 1]] * [0.8, 0.7, 0.6]).astype(np.uint8, order="C")
    lab.take(save(wrap_still(StillImage(strange, PixelSize(1, 1)), Subject("P-4", "Müller^Jörg")), files))
    cut = still(files, 5)
    cut.write_bytes(cut.read_bytes()[:50_000])
    lab.take(cut)
    lab.queue_complete()
    lab.work()
    set_label(lab.context.database, lab.rows("review_fields")[-1].id, "malignant", "reviewer")


def add_unfinished(lab, files):
    # 6: analyzed while the archive is away. 7: queued.
    lab.take(still(files, 6, lesion=True))
    lab.work()
    lab.take(still(files, 7))
    act(lab.context, "urgent", 7, "operator")


if __name__ == "__main__":
    assert REVISION == "0001", "this is not the first release's code"
    folder = Path(sys.argv[1])
    model = train_synthetic_model(folder / "training")
    for kind, url in (("sqlite", None), ("postgresql", sys.argv[2])):
        with Archive() as archive:
            destinations = [{"name": "pacs", "address": archive.address}]
            lab = Service(folder / kind, model=model, database_url=url, destinations=destinations, retention_days=0)
            fill(lab, folder / "sent")
        add_unfinished(lab, folder / "sent")
        lab.run("db", "backup", folder / kind / "backup")
        (folder / kind / "written.json").write_text(json.dumps(lab.written, default=str))
        (folder / kind / "records.json").write_text(json.dumps(lab.records(), default=str))
        lab.close()
