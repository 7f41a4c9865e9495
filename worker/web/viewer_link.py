"""The link from a slide's page to the same slide in the archive's own viewer."""

import hashlib
import re
import textwrap
from urllib.parse import quote

from worker.results.record import ServiceRecord


def viewer_link(template: str, record: ServiceRecord) -> str:
    values = {
        "study_uid": record.study_uid,
        "series_uid": record.source,
        "accession": record.accession,
        "container_id": record.container_id,
        "orthanc_series_id": _orthanc_id(record.patient_id, record.study_uid, record.source),
    }
    return re.sub(r"\{(\w+)\}", lambda name: quote(values.get(name[1], ""), safe=""), template)


def _orthanc_id(*identifiers: str) -> str:
    """Orthanc names a series by the SHA-1 of its patient's ID and its UIDs, and its viewer takes no other name."""
    digest = hashlib.sha1("|".join(identifiers).encode(), usedforsecurity=False).hexdigest()
    return "-".join(textwrap.wrap(digest, 8))
