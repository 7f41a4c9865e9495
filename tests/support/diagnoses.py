"""Scans that have only an identity, and diagnoses for them."""

from dicom_io.header import Identity
from tests.support.service import json_lines
from worker.lifecycle.scans import Origin, add_scan


def arrive(lab, accession="", barcode="", patient="P-1", issuer=""):
    with lab.context.database.write() as connection:
        who = Identity("1.2", patient, "", accession, barcode, issuer)
        return add_scan(connection, who, f"1.{len(lab.rows('slides'))}", Origin("SCANNER"), is_whole_slide=True)


def import_rows(lab, *lines, header="accession,container_id,label", correct=False):
    """Returns what became of each row."""
    path = lab.folder / "diagnoses.csv"
    path.write_text("\n".join([header, *lines]), "utf-8")
    return json_lines(lab.run("diagnoses", "import", path, "--json", *["--correct"] * correct).stdout)


def labels(lab):
    return [record["diagnosis"] for record in lab.records()]


def listed(lab, field, show="current"):
    return [one[field] for one in json_lines(lab.run("diagnoses", "list", "--json", "--show", show).stdout)]
