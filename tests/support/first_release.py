"""Run with the first release's code: fills a site with scans in every state, and backs it up.

So it must keep that release's names for modules and functions.

Usage: first_release.py FOLDER POSTGRES_URL
"""

import json
import sys
from pathlib import Path

import numpy as np
from dicom_io.writer import Subject, wrap_still
from pipeline.pixels import StillImage
from pipeline.slide import PixelSize
from worker.actions import act
from worker.db.tables import REVISION
from worker.labels import set_label
from worker.retention import purge

from pipeline.synthetic import synthetic_field, synthetic_slide
from tests.support.servers import Archive
from tests.support.service import Service
from tests.support.slides import Level, save, still
from worker.cli.demo import train_synthetic_model


def fill(site, files):
    # 1: purged.
    site.take(still(files, 1))
    site.work()
    purge(site.site)
    site.configure(retention_days=7)

    # 2: a whole slide with regions and a label. 3: held against it. 4: unfamiliar. 5: failed.
    level = Level(synthetic_slide(1, lesion=True), 2)
    site.take(level.save(files), level.copy(PatientID="P-OTHER").save(files))
    strange = (synthetic_field(0, lesion=False)[..., [0, 2, 1]] * [0.8, 0.7, 0.6]).astype(np.uint8, order="C")
    site.take(save(wrap_still(StillImage(strange, PixelSize(1, 1)), Subject("P-4", "Müller^Jörg")), files))
    cut = still(files, 5)
    cut.write_bytes(cut.read_bytes()[:50_000])
    site.take(cut)
    site.settle()
    site.work()
    set_label(site.site.database, site.rows("review_fields")[-1].id, "malignant", "reviewer")


def add_unfinished(site, files):
    # 6: analyzed while the archive is away. 7: queued.
    site.take(still(files, 6, lesion=True))
    site.work()
    site.take(still(files, 7))
    act(site.site, "urgent", 7, "operator")


if __name__ == "__main__":
    assert REVISION == "0001", "this is not the first release's code"
    folder = Path(sys.argv[1])
    model = train_synthetic_model(folder / "training")
    for kind, url in (("sqlite", None), ("postgresql", sys.argv[2])):
        with Archive() as archive:
            destinations = [{"name": "pacs", "address": archive.address}]
            site = Service(folder / kind, model=model, database_url=url, destinations=destinations, retention_days=0)
            fill(site, folder / "sent")
        add_unfinished(site, folder / "sent")
        site.run("db", "backup", folder / kind / "backup")
        (folder / kind / "written.json").write_text(json.dumps(site.written, default=str))
        (folder / kind / "records.json").write_text(json.dumps(site.records(), default=str))
        site.close()
