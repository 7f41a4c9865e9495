"""Many senders, while parts of the service are killed at random. Ends with an error if anything is lost or doubled."""

import argparse
import random
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pydicom
from pydicom import uid

from benchmarks.common import line, print_hardware
from dicom_io.writer import Subject, wrap_still
from pipeline.pixels import StillImage
from pipeline.slide import PixelSize
from pipeline.synthetic import synthetic_field
from tests.support.servers import Archive, Postgres, Redis
from tests.support.service import Service
from tests.support.slides import Level, save
from worker.cli.demo import train_synthetic_model

SENDERS, SLIDE_EVERY = 16, 20
PARTS = ["listener", "analysis", "delivery", "console"]


def write_inputs(folder, count):
    field, levels = (
        StillImage(synthetic_field(0, lesion=False)[::2, ::2].copy(), PixelSize(2, 2)),
        [Level(downsample=step) for step in (8, 2)],
    )
    for number in range(count):
        if number % SLIDE_EVERY:
            yield [save(wrap_still(field, Subject(f"P-{number}")), folder)]
        else:
            own = {
                "SeriesInstanceUID": uid.generate_uid(),
                "StudyInstanceUID": uid.generate_uid(),
                "PatientID": f"P-{number}",
            }
            yield [level.copy(**own).save(folder) for level in levels]


def soak(site, archive, inputs, kill_count, seed):
    chance, serve, memory_mb, sent = random.Random(seed), site.start(), {}, []

    def send(paths):
        """As a scanner does: again and again until it is acknowledged."""
        for _ in range(600):
            if not site.send(*paths):
                return sent.append(paths)
            time.sleep(0.5)
        raise AssertionError("never acknowledged")

    def note_memory():
        memory_mb[len(site.rows("results"))] = {
            part: round(site.child(part).memory_info().rss / 2**20) for part in PARTS[:3]
        }

    # Kills fall in the first three quarters. The last runs undisturbed, to show whether memory grows.
    calm = len(inputs) * 3 // 4
    with ThreadPoolExecutor(SENDERS) as pool:
        sending = []
        for index in range(kill_count):
            sending += [
                pool.submit(send, paths)
                for paths in inputs[calm * index // kill_count : calm * (index + 1) // kill_count]
            ]
            time.sleep(chance.uniform(0.2, 3))
            if (part := chance.choices([*PARTS, "serve"], [3, 3, 3, 0.5, 1])[0]) == "serve":
                site.kill(serve)
                serve = site.start()
            else:
                with suppress(psutil.NoSuchProcess):
                    site.child(part).kill()
        [future.result() for future in sending]
        for done in (calm, (calm + len(inputs)) // 2, len(inputs)):
            list(pool.map(send, inputs[len(sent) : done]))
            site.until(
                lambda done=done: (
                    sum(row.status == "delivered" for row in site.rows("deliveries")) >= done or time.sleep(1)
                ),
                1200,
            )
            site.finished(done)
            note_memory()
    records = site.records()
    reports = Counter(report.PatientID for report in archive.reports)
    lost = {pydicom.dcmread(paths[0]).PatientID for paths in sent} - reports.keys()
    line(
        len(sent),
        dict(Counter(record["status"] for record in records)),
        len(lost),
        sum(reports.values()) - len(reports),
        memory_mb,
    )
    assert not lost
    assert set(reports.values()) == {1}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--stack", nargs="+", default=["embedded", "production"])
    options = parser.parse_args()
    print_hardware()
    line("Acknowledged", "Final states", "Lost", "Duplicate reports", "MB per process, after so many results")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, inputs = train_synthetic_model(folder), list(write_inputs(folder / "inputs", options.count))
        for stack in options.stack:
            with ExitStack() as servers:
                archive, urls = servers.enter_context(Archive()), {}
                if stack == "production":
                    urls = {
                        "database_url": servers.enter_context(Postgres()).new_database(),
                        "broker_url": servers.enter_context(Redis(folder)).url,
                    }
                site = Service(folder / stack, model=str(model), send_to=[archive.address], quiet_period_s=None, **urls)
                servers.callback(site.close)
                print(stack)
                soak(site, archive, inputs, options.kills, options.seed)


if __name__ == "__main__":
    main()
