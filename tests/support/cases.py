"""Scans that get a made-up result through the lifecycle, without pixels or a model, and reviewers for them."""

from uuid import uuid4

from fastapi.testclient import TestClient

from dicom_io.header import Identity
from dicom_io.product import PRODUCT
from tests.support.slides import still
from worker.auth.tokens import Role, User, issue_token
from worker.config.sections import Rule
from worker.lifecycle import jobs
from worker.lifecycle.results import NewResult, store_result
from worker.lifecycle.scans import Origin, add_scan
from worker.results.record import Record
from worker.storage.states import JobStatus
from worker.storage.tables import jobs as job_table
from worker.web.server import create_app

PLAIN = {"corrupt_tiles": 0, "width_px": 9, "height_px": 9, "model": "m@0", "device": "cpu", "validated": False}
SCORES = {"malignant": 0.9, "indeterminate": 0.5, "benign": 0.1}


def receive(lab, accession="A-1", barcode="", patient="P-1", name="Doe^Jo", study=None, issuer=""):
    who = Identity(uuid4().hex if study is None else study, patient, name, accession, barcode, issuer)
    with lab.context.database.write() as connection:
        return add_scan(connection, who, uuid4().hex, Origin("SCANNER"), is_whole_slide=True)


def analyze(lab, slide_id, outcome="benign", priority="normal", **found):
    """The outcome is a verdict, `queued`, `failed` or `skipped`."""
    with lab.context.database.write() as connection:
        jobs.enqueue(connection, slide_id, Rule(name="all", priority=priority))
        if outcome == "queued":
            return slide_id
        job_id = (
            connection.execute(job_table.select().where(job_table.c.slide_id == slide_id).order_by("id")).all()[-1].id
        )
        job = jobs.claim_job(connection, job_id, "test", 60)
        if outcome not in SCORES:
            jobs.end_without_result(connection, job, JobStatus(outcome), "It was made to.")
            return slide_id
        fields = PLAIN | {"malignancy": SCORES[outcome], "familiar": True, "seconds": {"total": 1}, "notes": []} | found
        record = Record(source="", status="analyzed", verdict=outcome, **fields)
        store_result(connection, lab.settings, Rule(name="all"), job, NewResult(record, {"report.dcm": b""}, [], None))
    return slide_id


def slide(lab, outcome="benign", accession="A-1", **who):
    return analyze(lab, receive(lab, accession, **who), outcome)


def forwarded_summary(lab, folder, accession="A-1", patient="P-1"):
    """It comes as from an archive that forwards all that it stores."""
    whose = {"PatientID": patient, "PatientName": "Doe^Jo", "AccessionNumber": accession}
    lab.take(still(folder, SecondaryCaptureDeviceManufacturer=PRODUCT, **whose))


class Person:
    def __init__(self, lab, name, role="reviewer"):
        token = issue_token(lab.context.database, User(name, Role(role)), "test")
        self.client = TestClient(
            create_app(lab.context), "http://127.0.0.1", headers={"Authorization": f"Bearer {token}"}
        )

    def page(self, **query):
        return self.client.get("/api/cases", params=query).raise_for_status().json()

    def listed(self, **query):
        return [case["accession"] for case in self.page(**query)["cases"]]

    def case(self, slide_id=1):
        return self.client.get(f"/api/results/{slide_id}/case").raise_for_status().json()

    def post(self, action, slide_id=1, **options):
        return self.client.post(f"/api/results/{slide_id}/case/{action}", **options)

    def sign_off(self, slide_id=1, **given):
        body = {"seen": self.case(slide_id)["seen"], "agrees": False, "diagnosis": "benign"} | given
        return self.post("sign-off", slide_id, json=body)

    def reopen(self, slide_id=1, **given):
        return self.post("reopen", slide_id, json={"seen": self.case(slide_id)["seen"]} | given)
