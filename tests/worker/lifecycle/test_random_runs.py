"""Random runs of everything that happens to a scan, with the design's rules checked after each step.

Each scan is a tiny pyramid in a shade of its own, so a result's picture tells whose pixels were read. For a long run
with fresh seeds: RANDOM_RUNS=200 pytest tests/worker/lifecycle/test_random_runs.py --timeout 0
"""

import io
import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import numpy as np
import pydicom
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule
from hypothesis.stateful import run_state_machine_as_test as run_machine
from PIL import Image
from sqlalchemy import select

from dicom_io.writing.images import Subject
from pipeline.errors import HistogateError
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from tests.support.slides import Level
from worker.analysis.task import AnalysisTask
from worker.delivery.task import DeliveryTask
from worker.operating.actions import ActionError, act
from worker.results.members import load_members
from worker.results.triage import unreviewed, urgency
from worker.storage import states, tables
from worker.storage.spool import dataset_sha256
from worker.upkeep import erasure
from worker.upkeep.backup import back_up, restore
from worker.upkeep.retention import purge

LONG_RUNS = int(os.environ.get("RANDOM_RUNS", 0))
PATIENTS = ["PATIENT-A", "PATIENT-B", "PATIENT-C"]
DOWNSAMPLES = (1, 2, 4)
ANY = st.integers(0, 23)
BUSY = 0xA700


@dataclass
class Pass:
    """One pass of the scanner, as sent under one patient."""

    series_uid: str
    patient: str
    shade: int
    uids: dict[int, str]
    files: dict[int, Path] = field(default_factory=dict)


def one_of(things, index):
    return things[index % len(things)]


class Runs(RuleBasedStateMachine):
    def __init__(self, new_lab, archive, folder):
        super().__init__()
        self.new_lab, self.archive, self.folder = new_lab, archive, folder
        self.passes, self.pass_of_digest, self.backup = [], {}, None
        self.is_down, self.arrived, self.complaints = False, [], []
        archive.answer = self.on_arrival

    @initialize(needs_release=st.booleans())
    def start(self, needs_release):
        self.destination = {"name": "pacs", "address": self.archive.address, "needs_release": needs_release}
        self.open_context()
        self.send(PATIENTS[0], [1, 2])

    def open_context(self):
        self.lab = self.new_lab(destinations=[self.destination], retention_days=0, quiet_period_s=60)
        self.analysis_task, self.delivery_task = (
            AnalysisTask(self.lab.context, "test"),
            DeliveryTask(self.lab.context, "test"),
        )
        self.accepted, self.standing, self.erased, self.arrived = set(), {}, set(), []

    # What senders do.

    def take(self, one, downsamples):
        for downsample in downsamples:
            if downsample not in one.files:
                image = StillImage(np.full((200, 280, 3), one.shade, np.uint8), PixelSize(1, 1))
                subject = Subject(one.patient, study_uid=f"{one.series_uid}.1")
                stamp = {"SOPInstanceUID": one.uids[downsample], "AcquisitionDateTime": f"2026010109{one.shade}0"}
                level = Level(image, downsample, "explicit", one.series_uid, subject, **stamp)
                one.files[downsample] = level.save(self.folder)
            self.lab.take(one.files[downsample])
            digest = dataset_sha256(one.files[downsample])
            self.pass_of_digest[digest] = one
            self.accepted.add(digest)
            self.erased.discard(one.patient)

    def add_pass(self, series_uid, patient, downsamples, shade=None, uids=None):
        uids = uids or {downsample: pydicom.uid.generate_uid() for downsample in DOWNSAMPLES}
        self.passes.append(Pass(series_uid, patient, shade or 200 + len(self.passes), uids))
        self.take(self.passes[-1], downsamples)

    @rule(patient=st.sampled_from(PATIENTS), downsamples=st.lists(st.sampled_from(DOWNSAMPLES), min_size=1))
    def send(self, patient, downsamples):
        self.add_pass(f"1.2.{len(self.passes)}", patient, downsamples)

    @rule(index=ANY)
    def resend(self, index):
        one = one_of(self.passes, index)
        self.take(one, list(one.files))

    @rule(index=ANY, downsample=st.sampled_from(DOWNSAMPLES))
    def late_level(self, index, downsample):
        self.take(one_of(self.passes, index), [downsample])

    @rule(index=ANY, keeps_uids=st.booleans(), is_reversed=st.booleans())
    def rescan(self, index, keeps_uids, is_reversed):
        one = one_of(self.passes, index)
        self.add_pass(one.series_uid, one.patient, sorted(one.files, reverse=is_reversed), uids=keeps_uids and one.uids)

    @rule(index=ANY, patient=st.sampled_from(PATIENTS), keeps_uids=st.booleans())
    def correct(self, index, patient, keeps_uids):
        one = one_of(self.passes, index)
        self.add_pass(one.series_uid, patient, list(one.files), one.shade, keeps_uids and one.uids)

    # What the service does.

    @rule(is_quiet=st.booleans())
    def queue_complete(self, is_quiet):
        self.lab.queue_complete(61 if is_quiet else 2)

    @rule()
    def analyze(self):
        self.queue_complete(is_quiet=False)
        self.run_queued("jobs", self.analysis_task)

    @rule(newest_first=st.booleans())
    def deliver(self, newest_first):
        self.run_queued("deliveries", self.delivery_task, newest_first)

    @rule()
    def work(self):
        self.queue_complete(is_quiet=True)
        self.run_queued("jobs", self.analysis_task)
        self.run_queued("deliveries", self.delivery_task)

    def run_queued(self, table, worker, newest_first=False):
        self.lab.change(table, due_at=tables.now())
        for row in sorted(self.lab.rows(table), key=lambda row: row.id, reverse=newest_first):
            if row.status == "queued":
                worker.run(row.id)

    @rule()
    def outage(self):
        self.is_down = not self.is_down

    @rule()
    def purge(self):
        purge(self.lab.context)

    # What operators do.

    @rule(name=st.sampled_from(["cancel", "reanalyze", "release", "retry", "removed"]), index=ANY)
    def act(self, name, index):
        if scans := self.lab.rows("slides"):
            self.act_twice(name, one_of(scans, index))

    @rule(index=ANY, is_cancelled=st.booleans())
    def reanalyze(self, index, is_cancelled):
        """As single steps, a second result would be rare."""
        self.analyze()
        self.act("reanalyze", index)
        self.rules_hold()
        if is_cancelled:
            self.act("cancel", index)
        self.analyze()

    @precondition(lambda self: self.conflicts())
    @rule(name=st.sampled_from(["pick", "pick", "discard"]), index=ANY)
    def decide(self, name, index):
        held = one_of(self.conflicts(), index)
        self.act_twice(name, held)
        self.forget(lambda one: one.series_uid == held.source)

    def conflicts(self):
        return [scan for scan in self.lab.rows("slides") if scan.state == "conflict"]

    def act_twice(self, name, scan):
        with suppress(ActionError):
            act(self.lab.context, name, scan.id, "test", scan.version)
        once = self.stored()
        with suppress(ActionError):
            act(self.lab.context, name, scan.id, "test", scan.version)
        assert self.stored() == once

    def stored(self):
        return [self.lab.rows(table) for table in ("slides", "instances", "jobs", "deliveries", "events")]

    @rule(patient=st.sampled_from(PATIENTS))
    def erase(self, patient):
        plan = erasure.plan(self.lab.context, erasure.Wanted(patient))
        try:
            plan.check()
        except HistogateError:
            assert plan.obstacle
            assert self.conflicts() or "to_remove" in {row.status for row in self.lab.rows("deliveries")}
            return
        erasure.erase(self.lab.context, plan, "test")
        self.erased.add(patient)
        self.forget(lambda one: one.patient == patient)

    def forget(self, may_be_deleted):
        kept = {row.sha256 for row in self.lab.rows("instances")}
        self.accepted -= {digest for digest in self.accepted - kept if may_be_deleted(self.pass_of_digest[digest])}

    @rule()
    def back_up(self):
        folder = self.folder / pydicom.uid.generate_uid()
        back_up(self.lab.context, folder)
        self.backup = folder, self.lab.records(), [each.copy() for each in self.knowledge()]

    def knowledge(self):
        return self.accepted, self.standing, self.erased, self.arrived

    @precondition(lambda self: self.backup)
    @rule()
    def restore(self):
        (folder, records, knowledge), self.backup = self.backup, None
        self.lab.close()
        self.open_context()
        restore(folder, self.lab.context)
        self.accepted, self.standing, self.erased, self.arrived = knowledge
        assert self.lab.records() == records

    # The rules.

    def on_arrival(self, report):
        """This runs in the archive's thread, so a broken rule is noted for the next check."""
        if self.is_down:
            return BUSY
        (delivery,) = (row for row in self.lab.rows("deliveries") if row.status == "running")
        record = next((one for one in self.lab.records() if one["result_id"] == delivery.result_id), None)
        if record is None or record["patient_id"] != report.PatientID:
            self.complaints.append("A report left that is stale, or another patient's.")
        elif record["source"] in {held.source for held in self.conflicts()}:
            self.complaints.append("A report left during a conflict.")
        self.arrived.append((delivery.id, delivery.result_id, record and record["id"]))
        return 0

    @invariant()
    def rules_hold(self):
        scans, instances, jobs, deliveries, events = self.stored()
        records = {record["id"]: record for record in self.lab.records()}
        assert self.complaints == []
        self.no_image_is_lost(scans, instances)
        self.results_stand(records, jobs)
        self.scans_do_not_mix(scans, instances, records)
        self.success_is_proven(deliveries, records)
        self.cases_follow_their_scans(scans)
        for patient in PATIENTS:
            for row in (*events, *jobs, *deliveries):
                assert patient not in str(row)

    def cases_follow_their_scans(self, scans):
        places = {case.id: case.place for case in self.lab.rows("cases")}
        with self.lab.context.database.read() as connection:
            cases = load_members(connection, places)
        assert sorted(one.id for members in cases.values() for one in members) == [scan.id for scan in scans]
        assert cases.keys() == places.keys()
        for case_id, members in cases.items():
            assert (places[case_id] < 0) == bool(unreviewed(members))
            # Images that are not yet sorted out change the rank only once they are.
            if places[case_id] < 0 and not any(one.unsettled for one in members):
                assert places[case_id] == -urgency(members)

    def no_image_is_lost(self, scans, instances):
        assert self.accepted == {row.sha256 for row in instances}
        assert {row.file_name for row in instances} - {None} == {path.name for path in self.lab.spooled()}
        has_ended = {scan.id for scan in scans if scan.result_id or scan.state == "skipped"}
        unsorted = {scan.source for scan in scans if scan.unsettled}
        for row in instances:
            assert row.file_name or row.slide_id in has_ended or row.series_uid in unsorted

    def results_stand(self, records, jobs):
        for scan_id, record in records.items():
            if record["state"] not in ("withdrawn", "merged"):
                assert (record["result_id"] or 0) >= self.standing.get(scan_id, 0)
            self.standing[scan_id] = record["result_id"] or 0
            active = [job.status for job in jobs if job.slide_id == scan_id and job.status in states.ACTIVE]
            assert active == [record["status"]] * (record["status"] in states.ACTIVE)

    def scans_do_not_mix(self, scans, instances, records):
        for scan in scans:
            own = [row for row in instances if row.slide_id == scan.id]
            assert {self.pass_of_digest[row.sha256].patient for row in own} <= {records[scan.id]["patient_id"]}
            assert {row.set_aside for row in own} <= {scan.state == "conflict"}
        in_use = {(record["source"], record["patient_id"]) for record in records.values() if self.is_in_use(record)}
        assert len(in_use) == len(dict(in_use))

    def is_in_use(self, record):
        return record["state"] not in states.OUT_OF_USE

    def success_is_proven(self, deliveries, records):
        assert set(Counter(delivery_id for delivery_id, _, _ in self.arrived).values()) <= {1}
        scan_of_arrived = {delivery_id: scan_id for delivery_id, _, scan_id in self.arrived}
        for delivery in deliveries:
            assert delivery.status not in states.OPEN_DELIVERIES or delivery.result_id in self.standing.values()
            assert delivery.status != "delivered" or delivery.id in scan_of_arrived
            if delivery.id in scan_of_arrived and records[scan_of_arrived[delivery.id]]["state"] == "withdrawn":
                assert delivery.status == "to_remove" or delivery.reason == "Removed."
        assert not self.erased & {row.patient_id for row in self.lab.rows("studies")}

    def shade_read(self, record):
        stored = select(tables.output_files.c.content).filter_by(result_id=record["result_id"], name="overview.png")
        with self.lab.context.database.read() as connection:
            return int(np.median(Image.open(io.BytesIO(connection.scalar(stored)))))

    def finish(self):
        """With every doubt settled and the archive back, nothing stays stuck, and every rescan has been read."""
        self.is_down = False
        while self.conflicts():
            self.decide("discard", 0)
        self.queue_complete(is_quiet=True)
        for scan in self.lab.rows("slides"):
            with suppress(ActionError):
                act(self.lab.context, "retry", scan.id, "test")
        self.work()
        self.rules_hold()
        records = list(filter(self.is_in_use, self.lab.records()))
        for scan in self.lab.rows("slides"):
            assert not scan.unsettled
            assert scan.state not in states.UNDER_WAY
        assert {record["delivery"] for record in records} <= {"delivered", "awaiting_release", None}
        for record in (record for record in records if record["state"] == "analyzed"):
            own = [row for row in self.lab.rows("instances") if row.slide_id == record["id"] and not row.skip_reason]
            shades = {(row.width_px, self.pass_of_digest[row.sha256].shade) for row in own}
            assert len(shades) == len(dict(shades)), "one scan holds two passes of one level"
            assert self.shade_read(record) in dict(shades).values()

    @rule()
    def catch_up(self):
        self.finish()

    def teardown(self):
        self.lab.close()


def test_the_rules_hold_whatever_happens(service, database, archive, tmp_path, request):
    folders = count()

    def new_lab(**chosen):
        url = request.getfixturevalue("postgres_server").new_database() if database else None
        return service(database_url=url, **chosen)

    chosen = settings(
        max_examples=LONG_RUNS or 8,
        stateful_step_count=40,
        derandomize=not LONG_RUNS,
        database=None,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_machine(lambda: Runs(new_lab, archive, tmp_path / f"run-{next(folders)}"), settings=chosen)
