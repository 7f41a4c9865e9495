"""The page that shows a held version beside the one that came first."""

from dataclasses import dataclass

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from pipeline.errors import HistogateError
from pipeline.slides.protocol import Box
from worker.operating.versions import compare
from worker.results.record import ServiceRecord
from worker.storage.file_names import OVERVIEW
from worker.viewing.open_scans import OpenScans
from worker.web.access import OwnContext, Viewer, audit
from worker.web.api import RowId
from worker.web.pages import render
from worker.web.viewing import OwnScans

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Picture:
    url: str | None
    note: str = ""


@router.get("/slides/{slide_id}/versions")
def versions(request: Request, context: OwnContext, user: Viewer, open_scans: OwnScans, slide_id: RowId) -> Response:
    if (comparison := compare(context, slide_id)) is None:
        return RedirectResponse(f"/slides/{slide_id}", 303)
    pictures = {}
    for record in (comparison.first, comparison.held):
        audit(context, user, "view", record.id, "Both versions.")
        pictures[record.id] = _picture(open_scans, record)
    return render(request, "versions", pictures=pictures, **vars(comparison))


@router.get("/api/pictures/{slide_id}/{pixels}.jpg")
def get_picture(_: Viewer, open_scans: OwnScans, slide_id: RowId, pixels: str) -> Response:
    with open_scans.open(slide_id, pixels) as scan:
        return Response(scan.picture(), media_type="image/jpeg")


def _picture(open_scans: OpenScans, record: ServiceRecord) -> Picture:
    if pixels := open_scans.pixels_key(record.id):
        try:
            with open_scans.open(record.id, pixels) as scan:
                # Reading one pixel finds a file that is cut short.
                scan.slide.read(Box(0, 0, 1, 1), 1, 1)
                note = "" if scan.is_pictured_whole else "Only its middle is shown, since it has no small level."
        except HistogateError as error:
            return Picture(None, f"There is no picture. {error}")
        return Picture(f"/api/pictures/{record.id}/{pixels}.jpg", note)
    if record.verdict:
        return Picture(f"/api/files/{record.result_id}/{OVERVIEW}", "Its pixels were purged. This picture was kept.")
    return Picture(None, "There is no picture, since the spool holds no image of its tissue.")
