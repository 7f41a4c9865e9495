"""The API behind the slide viewer."""

from typing import Annotated

from fastapi import APIRouter, Depends, Path, Request, Response

from worker.operating.details import Details
from worker.operating.refetch import refetch
from worker.viewing.open_scans import OpenScans
from worker.viewing.view import View, build_view, open_tiling
from worker.web.access import OwnContext, Reviewer, Viewer
from worker.web.api import RowId, get_result

router = APIRouter(prefix="/api")


async def _open_scans(request: Request) -> OpenScans:
    return request.app.state.open_scans  # type: ignore[no-any-return]


OwnScans = Annotated[OpenScans, Depends(_open_scans)]
Index = Annotated[int, Path(ge=0, le=2**20)]


def record_and_view(context: OwnContext, user: Viewer, open_scans: OwnScans, slide_id: RowId) -> tuple[Details, View]:
    """Audited as one view. Tiles are not audited, but nobody can ask for one without the key that this gives."""
    tiling, record = open_tiling(open_scans, slide_id), get_result(context, user, slide_id)
    with context.database.read() as connection:
        return record, build_view(connection, tiling, record)


Viewed = Annotated[tuple[Details, View], Depends(record_and_view)]


@router.get("/tiles/{slide_id}/{pixels}/{halvings}/{column}/{row}.jpg", response_class=Response)
def get_tile(
    _: Viewer,
    open_scans: OwnScans,
    slide_id: RowId,
    pixels: str,
    halvings: Annotated[int, Path(ge=0, le=24)],
    column: Index,
    row: Index,
) -> Response:
    """One tile in sRGB. `pixels` is from the view's `tiling`. The answer is 410 once the scan has other files."""
    with open_scans.open(slide_id, pixels) as scan:
        return Response(scan.tile(halvings, column, row), media_type="image/jpeg")


@router.get("/results/{slide_id}/view")
def get_view(viewed: Viewed) -> View:
    """How to ask for the slide's tiles, and the pictures and outlines that lie over them."""
    return viewed[1]


@router.post("/results/{slide_id}/fetch", status_code=204)
def fetch_again(context: OwnContext, user: Reviewer, slide_id: RowId) -> None:
    """Brings a purged slide's images back from an archive, without a new analysis. Answers when they are here."""
    refetch(context, slide_id, user.name)
