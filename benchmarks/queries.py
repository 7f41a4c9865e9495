"""Every page and filter with a million results, over HTTP, on SQLite and on PostgreSQL."""

import argparse
import os
import random
import tempfile
from datetime import timedelta
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import text

from benchmarks.common import best_s, line, print_hardware, timed_s
from tests.support.servers import Postgres
from tests.support.service import Service, histogate
from worker.storage.tables import now

YEARS = 3
# A name is three of these, so that some parts of names are rare and others are everywhere.
SYLLABLES = "mulbersonkavlinrostanwegdorfiehamnovpetgarschyil"
NAME = " || ".join(f"SUBSTR('{SYLLABLES}', CAST(i / {step} % 16 * 3 + 1 AS INTEGER), 3)" for step in (2, 32, 512))
# Plain SQL that both databases run. Scores and attributes are spread by multiplying the row's number.
FILL = """
CREATE TEMPORARY TABLE n AS WITH RECURSIVE c(i) AS (SELECT CAST(1 AS BIGINT) UNION ALL SELECT i + 1 FROM c
WHERE i < {count}) SELECT i, (i * 7919 % 100003) / 100003.0 AS score, {moment} AS at, CASE WHEN i * 7919 %
100003 > 85000 THEN 'malignant' WHEN i * 7919 % 100003 > 60000 THEN 'indeterminate' ELSE 'benign' END AS
verdict FROM c;

INSERT INTO studies (id, study_uid, patient_id, patient_name, accession) SELECT i, '1.' || i, 'P' || (i / 2),
{name}, 'A' || i FROM n WHERE i <= {count} / 4 + 1;

INSERT INTO slides (id, study_id, source, is_whole_slide, container_id, sender, received_at, active_at,
status, priority, deliver, unsettled, incomplete, state, finished_at, purged_at, result_id, verdict,
anomalous, score, model, suspicion, needs_rescan) SELECT i, i / 4 + 1, '2.' || i, true, 'G' || i,
CASE WHEN i % 997 = 0 THEN 'RARE' ELSE 'SCANNER' || (i % 3) END,
at, at, 'analyzed', 2, true, false, false, 'analyzed', at, at, i, verdict,
verdict <> 'benign' AND i % 3 = 0, score, 'model' || (i * 3 / ({count} + 1)) || '@0', score + CASE verdict
WHEN 'malignant' THEN 4 WHEN 'indeterminate' THEN 2 ELSE 0 END, i % 37 = 0 FROM n;

INSERT INTO jobs (id, slide_id, shadow, progress, status, priority, attempts, created_at, due_at, finished_at)
SELECT i, i, false, 1, 'analyzed', 2, 1, at, at, at FROM n;

INSERT INTO results (id, job_id, slide_id, shadow, created_at, verdict, malignancy, familiar, anomaly_score,
anomalous, hlac_score, tissue_mm2, corrupt_tiles, width_px, height_px, model, device, seconds, notes) SELECT
id, id, id, false, received_at, verdict, score, true, 1, anomalous, 1, 100, 0, 9, 9, model, 'cpu', '{{"total":
1}}', '[]' FROM slides;

INSERT INTO regions (result_id, rank, kind, malignancy, area_mm2, outline_px) SELECT i, 1, 'suspicious',
score, 1, '[[0, 0], [9, 0], [9, 9]]' FROM n WHERE verdict <> 'benign';

INSERT INTO deliveries (result_id, destination, artifact, refusals, status, priority, attempts, created_at,
due_at) SELECT i, 'pacs', 'report.dcm', 0, CASE WHEN i % 499 = 0 THEN 'awaiting_release'
ELSE 'delivered' END, 2, 1, at, at FROM n;

INSERT INTO diagnoses (id, accession, container_id, patient_id, match_key, accession_key, label, standing, source,
recorded_by, recorded_at) SELECT i, 'A' || i, '', '', 'a a' || i, 'a a' || i, CASE WHEN i % 997 = 0 THEN 'normal'
WHEN i % 8 = 0 THEN 'malignant' ELSE 'benign' END, 'matched', 'command', 'benchmark', at FROM n
WHERE i <= {count} / 4 + 1;

INSERT INTO slide_diagnoses (id, accession_key, barcode_key, diagnosis_id, label) SELECT s.id, d.match_key,
'b g' || s.id, d.id, d.label FROM slides s JOIN diagnoses d ON d.id = s.study_id;

INSERT INTO slide_cases (id, case_id) SELECT i, CASE WHEN i < 4 THEN 1 ELSE i / 4 * 4 END FROM n;

INSERT INTO cases (id, place, tissues, needs_rescan, taken_by) SELECT id, CASE WHEN is_open THEN -2 - worst
ELSE 8589934592.0 - id END, CASE WHEN NOT is_open THEN NULL WHEN id % 28 = 0 THEN 'colon' WHEN id % 7 = 1
THEN 'colon' || {semicolon} || 'skin' ELSE 'organ ' || (id % 23) END, is_open AND id % 37 = 0, CASE WHEN is_open
AND id % 997 = 0 THEN 'benchmark' END FROM (SELECT MIN(id) AS id, MAX(suspicion) AS worst,
study_id % 100 < {open_percent} AS is_open FROM slides GROUP BY study_id) c;

INSERT INTO case_texts (id, words) SELECT c.id, LOWER(t.accession || ' g' || c.id || ' g' || (c.id + 1) || ' g' ||
(c.id + 2) || ' g' || (c.id + 3) || ' ' || t.patient_id || ' ' || REPLACE(t.patient_name, '^', ' ')) FROM cases c
JOIN slides s ON s.id = c.id JOIN studies t ON t.id = s.study_id;

INSERT INTO sign_offs (id, seen, finding, agrees, comment, signed_by, signed_at) SELECT c.id, '', 'benign', true, '',
'benchmark', s.received_at FROM cases c JOIN slides s ON s.id = c.id WHERE c.place > 0;

INSERT INTO signed_slides (sign_off_id, slide_id, result_id) SELECT m.case_id, m.id, m.id FROM slide_cases m
JOIN sign_offs o ON o.id = m.case_id;

INSERT INTO events (at, slide_id, kind) SELECT at, i, 'analyzed' FROM n;

INSERT INTO review_fields (result_id, why, x_px, y_px, width_px, height_px, artifact, mpp, malignancy) SELECT i,
'random', 0, 0, 9, 9, 'field-1.jpg', 1, score FROM n;

INSERT INTO annotations (id, slide_id, key, replacements, image_width_px, x_px, y_px, width_px, height_px, label,
revision, labeled_at) SELECT i, i, 'field-0-0-0-9-9', 0, 9, 0, 0, 9, 9, 'benign', 1, at FROM n WHERE i % 500 = 0;

INSERT INTO annotation_pictures (annotation_id, mpp, content) SELECT id, 1, '' FROM annotations
"""


def fill(lab, count, open_percent):
    seconds_ago = f"({count} - i) * {YEARS * 365 * 86400 // count}"
    is_sqlite = lab.context.database.is_sqlite
    moment = (
        f"datetime('now', -({seconds_ago}) || ' seconds') || '.000000'"
        if is_sqlite
        else f"now() - {seconds_ago} * interval '1 second'"
    )
    with lab.context.database.write() as connection:
        connection.execute(
            text("PRAGMA cache_size = -2000000" if is_sqlite else "SET session_replication_role = replica")
        )
        parts = {"moment": moment, "name": f"{NAME} || '^Synthetic'", "semicolon": "';'"}
        for statement in FILL.split(";"):
            connection.execute(text(statement.format(count=count, open_percent=open_percent, **parts)))
        if not is_sqlite:
            connection.execute(text("SET session_replication_role = DEFAULT"))
    if not is_sqlite:
        # As autovacuum would have long since.
        with lab.context.database.read().execution_options(isolation_level="AUTOCOMMIT") as connection:
            connection.execute(text("VACUUM ANALYZE"))
            connection.execute(text("CHECKPOINT"))
    # Each request commits an audit row, which would wait behind the gigabytes just written.
    os.sync()


def requests(count):
    chance = random.Random(0)

    def day(back):
        return (now() - timedelta(back)).date()

    def syllable():
        return SYLLABLES[3 * chance.randrange(16) :][:3]

    def days(length):
        back = chance.randrange(length, YEARS * 365)
        return f"since={day(back)}&until={day(back - length + 1)}"

    return {
        "worklist": lambda: "/",
        "worklist, a deep page": lambda: f"/?{chance.choice(['after', 'before'])}={-2 - 5 * chance.random()}_1",
        **{f"worklist, {view}": lambda view=view: f"/?view={view}" for view in ("mine", "release", "rescan", "closed")},
        "worklist, a tissue": lambda: f"/?tissue={chance.choice(['colon', 'skin', 'organ 3', 'none'])}",
        "search, a number": lambda: f"/?q={chance.choice(['a', 'g', 'p', ''])}{chance.randrange(count // 8)}",
        "search, a name": lambda: f"/?q={syllable()}{syllable()}+synth",
        "search, a common part": lambda: f"/?q={chance.choice(['synthetic', syllable(), 'g1'])}",
        "search, no match": lambda: f"/?q={chance.choice(['nobody', 'synthetica', 'synthetic+zzz'])}",
        "search, two letters that no case has": lambda: "/?q=zq",
        "slides": lambda: "/slides",
        "a deep page": lambda: f"/slides?cursor={chance.random() * 0.6}_{count}",
        "newest": lambda: "/slides?order=newest",
        "patient": lambda: f"/slides?patient=P{chance.randrange(count // 8)}",
        "accession": lambda: f"/slides?accession=A{chance.randrange(count // 4)}",
        "barcode": lambda: f"/slides?barcode=G{chance.randrange(count)}",
        "one day": lambda: f"/slides?{days(1)}",
        "one month": lambda: f"/slides?{days(30)}",
        "one year": lambda: f"/slides?{days(365)}",
        "verdict": lambda: f"/slides?verdict={chance.choice(['benign', 'malignant', 'indeterminate'])}",
        "status": lambda: (
            f"/slides?status={chance.choice(['failed', 'analyzed'])}&order={chance.choice(['newest', 'suspicion'])}"
        ),
        "anomalous": lambda: f"/slides?anomalous={chance.choice(['yes', 'no'])}",
        "diagnosis": lambda: f"/slides?diagnosis={chance.choice(['normal', 'benign', 'malignant'])}",
        "needs rescan": lambda: (
            f"/slides?needs_rescan={chance.choice(['yes', 'no'])}&"
            + chance.choice(["", "order=newest", "sender=RARE", "verdict=malignant", days(30)])
        ),
        "score": lambda: f"/slides?min_score={chance.choice([0.5, 0.99, 1])}",
        "sender": lambda: f"/slides?sender={chance.choice(['RARE', 'SCANNER1', 'NONE'])}",
        "model": lambda: f"/slides?model=model{chance.randrange(3)}",
        "verdict, newest": lambda: f"/slides?verdict={chance.choice(['benign', 'malignant'])}&order=newest",
        "verdict, sender and month": lambda: f"/slides?verdict=malignant&sender=SCANNER1&{days(30)}",
        "verdict and patient": lambda: f"/slides?verdict=benign&patient=P{chance.randrange(count // 8)}",
        "oldest": lambda: f"/slides?order=oldest&{chance.choice(['', 'model=model2', 'verdict=malignant'])}",
        "model, newest": lambda: f"/slides?model=model{chance.randrange(3)}&order=newest",
        "days, newest": lambda: f"/slides?{days(chance.choice([1, 30, 365]))}&order=newest",
        "score, newest": lambda: f"/slides?min_score={chance.choice([0.5, 0.999, 1])}&order=newest",
        "sender, newest": lambda: f"/slides?sender={chance.choice(['RARE', 'SCANNER1', 'NONE'])}&order=newest",
        "filters that exclude each other": lambda: chance.choice(
            [
                "/slides?verdict=benign&anomalous=yes",
                "/slides?verdict=benign&min_score=0.9",
                f"/slides?model=model0&since={day(30)}",
            ]
        ),
        "API": lambda: "/api/results?verdict=malignant&min_score=0.9",
        "slide": lambda: f"/slides/{chance.randrange(1, count)}",
        "case": lambda: f"/slides/{chance.randrange(1, count)}/case",
        "queue": lambda: "/queue",
        "labels": lambda: "/labels",
        "metrics": lambda: "/metrics",
    }


def measure(folder, count, open_percent, database_url):
    lab, exported = Service(folder, database_url=database_url), []
    try:
        fill(lab, count, open_percent)
        lab.start("console")
        token = lab.run("token", "issue", "benchmark", "--role", "reviewer").stdout.strip()
        with httpx.Client(base_url=lab.url, headers={"Authorization": f"Bearer {token}"}, timeout=120) as client:
            times_s = {
                name: [timed_s(lambda path=path: client.get(path()).raise_for_status()) for _ in range(41)][1:]
                for name, path in requests(count).items()
            }
            export_s = timed_s(lambda: exported.append(client.get("/api/results/export?verdict=malignant").text))
        line("CSV export through the API, results per second", exported[0].count("\n") / export_s)
        line("`histogate status`, seconds", best_s(lambda: histogate("status", "--config", lab.config)))
        return {name: 1000 * float(np.percentile(own, 95)) for name, own in times_s.items()}
    finally:
        lab.close()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    parser.add_argument("--open-percent", type=int, default=20, help="How many of the cases are open.")
    options = parser.parse_args()
    print_hardware()
    with tempfile.TemporaryDirectory() as name, Postgres() as server:
        columns = [
            measure(Path(name) / kind, options.count, options.open_percent, url)
            for kind, url in (("sqlite", None), ("postgresql", server.new_database()))
        ]
    line("95th percentile, ms", "SQLite", "PostgreSQL")
    for request in columns[0]:
        line(request, *(column[request] for column in columns))


if __name__ == "__main__":
    main()
