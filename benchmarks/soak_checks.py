"""What must be true of the archive, the database and the spool when the soak has ended."""

from collections import defaultdict

import pydicom

from benchmarks.soak_stories import Correction, Erasure

# A report that had already left when its patient was corrected or erased may still arrive.
IN_FLIGHT_S = 2


def find_flaws(lab, stories):
    """Each is a kind and a patient."""
    reports = defaultdict(list)
    for report in lab.archive.reports:
        reports[report.PatientID].append(report)
    kept = {row.patient_id for row in lab.context.rows("studies")}
    kept |= {pydicom.dcmread(path, stop_before_pixels=True).PatientID for path in lab.context.spooled()}
    flaws = [
        ("sent after a correction or an erasure", patient)
        for patient, stopped_at in lab.stopped_at.items()
        if any(arrival > stopped_at + IN_FLIGHT_S for arrival in lab.arrivals[patient])
    ]
    for story in stories:
        own = reports.pop(story.patient, [])
        if isinstance(story, Erasure):
            kinds = ["back after erasure"] * (story.patient in kept) + ["doubled"] * (len(own) > 1)
        else:
            kinds = _report_flaws(own, story.cited())
        if isinstance(story, Correction) and reports.pop(story.wrong_patient, None):
            (wrong,) = lab.records_of(story.wrong_patient)
            kinds += ["wrong patient's report not listed for removal"] * bool(lab.run("removed", wrong["id"]).exit_code)
        flaws += [(kind, story.patient) for kind in kinds]
    return flaws + [("unknown patient", patient) for patient in reports]


def _report_flaws(reports, scans):
    """Each scan has one report that stands. A level that comes late may have made it supersede another."""
    superseded = {cited for report in reports for cited in _cited(report, "PredecessorDocumentsSequence")}
    standing = [
        _cited(report, "CurrentRequestedProcedureEvidenceSequence")
        for report in reports
        if report.SOPInstanceUID not in superseded
    ]
    counts = [sum(bool(cited & images) for cited in standing) for images in scans]
    found = {
        "lost": 0 in counts,
        "doubled": max(counts) > 1 or len(reports) > sum(map(len, scans)),
        "cites another scan": any(not any(cited <= images for images in scans) for cited in standing),
    }
    return [kind for kind, is_so in found.items() if is_so]


def _cited(report, keyword):
    return {
        instance.ReferencedSOPInstanceUID
        for study in report.get(keyword, [])
        for series in study.ReferencedSeriesSequence
        for instance in series.ReferencedSOPSequence
    }
