"""The service's latency, throughput and scaling, and how fast commands start."""

import threading
import time
from contextlib import closing

import numpy as np

from benchmarks.common import BACH_MPP, bach_rows, best_s, compare, line, run_measured, timed_s
from benchmarks.receiving import storescu_s
from dicom_io.writing.images import Subject, wrap_still
from pipeline.slides.stills import open_image
from tests.support.servers import Archive, Postgres, Redis
from tests.support.service import HISTOGATE, Service, histogate
from tests.support.slides import save

SLIDE_COUNT, SLIDE_MM2, STILL_COUNT = 4, 30, 40


class TimedArchive(Archive):
    def __init__(self):
        super().__init__()
        self.arrived = threading.Semaphore(0)
        self.answer = self._note

    def _note(self, dataset):
        if dataset.Modality == "SR":
            self.arrived.release()
        return 0

    def wait(self, report_count):
        assert all(self.arrived.acquire(timeout=300) for _ in range(report_count))


def measure(workbench):
    model, slides = workbench.model("default"), [workbench.slide(SLIDE_MM2, seed) for seed in range(SLIDE_COUNT)]
    files = [path for slide in slides for path in sorted(slide.iterdir())]
    with TimedArchive() as archive:
        settings = {"model": str(model), "send_to": [archive.address], "lease_s": 30}
        with closing(Service(workbench.scratch() / "site", **settings)) as lab:
            lab.start()
            still_latency(lab, archive, workbench.scratch())
            service_s = storescu_s("HISTOGATE", lab.settings.dicom_port, files)
            service_s += timed_s(lambda: archive.wait(SLIDE_COUNT))
        command_s, *_ = run_measured(HISTOGATE, "analyze", *slides, "--model", model, "--out", workbench.scratch())
        work = f"{SLIDE_COUNT} slides of {SLIDE_MM2} mm², from first byte to last report"
        compare(work, service_s, "`histogate analyze`", command_s, "s", "0.9×")
        one_s, two_s = (workers_s(workbench, settings, archive, files, count) for count in (1, 2))
        compare("The same on two one-core workers, with PostgreSQL and Redis", two_s, "One", one_s, "s", "1.8×")
    for work, arguments, goal in (
        ("`--help`", ["--help"], "0.5 s"),
        ("`status`", ["status", "--config", lab.config], "0.5 s"),
        ("`analyze` of one image, cold", ["analyze", bach_rows()[1].path, "--mpp", BACH_MPP, "--model", model], "3 s"),
    ):
        line(work, f"{best_s(lambda arguments=arguments: histogate(*arguments)):.2f} s", "", "", "", goal)


def still_latency(lab, archive, folder):
    latencies_s = []
    for row in bach_rows()[1::6][:STILL_COUNT]:
        assert not lab.send(save(wrap_still(open_image(row.path, BACH_MPP), Subject("P")), folder))
        latencies_s.append(timed_s(lambda: archive.wait(1)))
        time.sleep(0.2)
    work = "A still image, from the end of C-STORE to its report in the archive, 95th percentile"
    line(work, f"{np.percentile(latencies_s, 95):.2f} s", "", "", "", "1 s")


def workers_s(workbench, settings, archive, files, count):
    with Postgres() as postgres, Redis(workbench.scratch()) as redis:
        stack = {"database_url": postgres.new_database(), "broker_url": redis.url, "threads": 1}
        with closing(Service(workbench.scratch() / "site", **settings, **stack)) as lab:
            for command in ["listen", *["work"] * count]:
                lab.start(command)
            lab.run("pause")
            storescu_s("HISTOGATE", lab.settings.dicom_port, files)
            lab.until(lambda: len(lab.rows("jobs")) == SLIDE_COUNT)
            lab.run("resume")
            return timed_s(lambda: archive.wait(SLIDE_COUNT))
