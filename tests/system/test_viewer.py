"""Looking at a slide and labeling it, in headless Chromium."""

import re
from contextlib import ExitStack, closing
from itertools import count
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect
from sqlalchemy import text

from pipeline.synthetic.drawing import TISSUE
from tests.support.browser import look, watched_page
from tests.support.servers import Orthanc
from tests.support.service import Service
from tests.support.slides import Level, still
from worker.auth.tokens import Role, User, issue_token
from worker.upkeep.retention import purge

pytestmark = pytest.mark.slow

PURGED, SLIDE, EARLIER, TO_ERASE = 1, 2, 3, 4
SAVES = "**/labels/*"
# In the slide's tissue, at one pixel to the pixel.
TISSUE_VIEW = "#x=1500&y=1800&zoom=0"
LOOP = [(-100, -100), (100, -100), (140, 0), (100, 100), (-100, 100), (-110, -80)]
ADD_REGIONS = """
INSERT INTO regions (result_id, rank, kind, area_mm2, outline_px, hot_spot_px)
SELECT result_id, :rank, 'artifact', 0.01, '[[100, 100], [300, 100], [300, 300]]', :spot FROM slides WHERE id = :id
"""
AS_RELEASED = (
    "DELETE FROM artifacts WHERE name = 'tint.png' AND result_id = 3",
    "UPDATE regions SET hot_spot_px = NULL, diameter_mm = NULL WHERE result_id = 3",
)


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_dir, lesion_slide):
    folder = tmp_path_factory.mktemp("viewer")
    settings = {"model": str(model_dir), "tissue": TISSUE, "retention_days": 0}
    with Orthanc(folder) as orthanc, closing(Service(folder / "site", **settings)) as lab:
        orthanc.upload(image := still(folder, 1, lesion=True))
        lab.take(image)
        lab.work()
        purge(lab.context)
        lab.take(*lesion_slide)
        lab.queue_complete()
        lab.take(still(folder, 2, lesion=True), Level().save(folder))
        lab.queue_complete()
        lab.work()
        with lab.context.database.write() as connection:
            for rank in range(2, 7):
                connection.execute(text(ADD_REGIONS), {"rank": rank, "spot": f"[{500 * rank}, 1500]", "id": SLIDE})
            for statement in AS_RELEASED:
                connection.execute(text(statement))
        lab.configure(retention_days=7, send_to=[orthanc.address])
        lab.start("console")
        yield lab


@pytest.fixture
def visit(lab, browser):
    """Signs someone in, and opens a slide that has no labels yet."""
    with lab.context.database.write() as connection:
        connection.execute(text("DELETE FROM annotations"))

    def open_page(slide_id=SLIDE, view="", name="Ada", role=Role.REVIEWER, **options):
        page = pages.enter_context(watched_page(browser, **options))
        session = issue_token(lab.context.database, User(name, role), "test", "session")
        page.context.add_cookies([{"name": "histogate_session", "value": session, "url": lab.url}])
        page.goto(f"{lab.url}/slides/{slide_id}{view}")
        return page

    with ExitStack() as pages:
        yield open_page


def expect_view(page, **parts):
    for name, value in parts.items():
        expect(page).to_have_url(re.compile(rf"[#&]{name}={value}(&|$)"))


def at(page, x=0, y=0):
    box = page.locator("#map").bounding_box()
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def drag(page, points):
    page.mouse.move(*at(page, *points[0]))
    page.mouse.down()
    for point in points[1:]:
        page.mouse.move(*at(page, *point), steps=2)
    page.mouse.up()


def touch(page, *moments):
    """Each moment lists where the fingers are."""
    session = page.context.new_cdp_session(page)
    for number, fingers in enumerate([*moments, []]):
        points = [dict(zip("xy", at(page, *finger), strict=True), id=own) for own, finger in zip(count(), fingers)]
        kind = "touchEnd" if not points else "touchMove" if number else "touchStart"
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})


def pen(page, label):
    return page.locator("#pens").get_by_role("button", name=label)


def button(card, name):
    return card.get_by_role("button", name=name)


def expect_saved(card, label):
    expect(card.locator("[aria-pressed=true]")).to_have_text(label)
    expect(card).to_have_attribute("data-state", "saved")


def stored(lab):
    return [row.label for row in lab.rows("annotations") if row.label]


def test_the_mouse_zooms_to_the_finest_pixels_and_pans(visit):
    page = visit()
    expect(page.locator("#scale-bar")).to_have_text("1 mm")
    look(page, "viewer")
    page.mouse.move(*at(page))
    page.mouse.wheel(0, -3000)
    page.wait_for_function("() => document.querySelector('#map .leaflet-tile-loaded[src*=\"/0/10/7.jpg\"]')")
    expect(page.locator("#scale-bar")).to_contain_text("µm")
    before = page.url
    drag(page, [(0, 0), (200, 0)])
    expect(page).not_to_have_url(before)


def test_the_keyboard_pans_and_zooms(visit):
    page = visit(view=TISSUE_VIEW)
    page.keyboard.press("ArrowRight")
    expect_view(page, x="170[01]")
    page.keyboard.press("-")
    expect_view(page, zoom=-1)
    page.keyboard.press("0")
    expect_view(page, x=r"2(59|60)\d")


def test_fingers_zoom_and_draw(lab, visit):
    page = visit(view=TISSUE_VIEW, has_touch=True)
    touch(page, *([(-spread, 0), (spread, 0)] for spread in (200, 150, 100)))
    expect_view(page, zoom=-1)
    pen(page, "benign").tap()
    touch(page, *([point] for point in LOOP))
    expect_saved(page.locator(".place").last, "benign")
    assert stored(lab) == ["benign"]


def test_the_locator_moves_the_view(visit):
    page = visit(view=TISSUE_VIEW)
    page.locator("#locator").click()
    expect_view(page, x=r"2[56]\d\d")


def test_one_key_steps_through_every_hot_spot(lab, visit):
    page, regions = visit(), lab.records()[SLIDE - 1]["regions"]
    expect(page.locator(".regions li")).to_have_count(6)
    for region in [*regions, regions[0]]:
        page.keyboard.press("r")
        x, y = (float(parse_qs(urlsplit(page.evaluate("location.href")).fragment)[name][0]) for name in "xy")
        assert (x, y) == pytest.approx(tuple(region["hot_spot_px"]), abs=2)


def test_layers_switch_separately_and_a_link_keeps_the_view(visit):
    page = visit(view=TISSUE_VIEW)
    page.get_by_label("Heat map", exact=True).uncheck()
    expect(page.locator("img.heat")).to_have_count(0)
    expect(page.locator("path.region")).to_have_count(6)
    page.keyboard.press("h")
    page.get_by_label("Quality marks").uncheck()
    page.get_by_label("Opacity").fill("20")
    expect_view(page, opacity=20)
    other = visit(view=page.url[page.url.index("#") :], name="Bo")
    expect(other.locator("img.heat")).to_have_css("opacity", "0.2")
    expect(other.locator("path.region")).to_have_count(1)
    other.keyboard.press("ArrowDown")
    expect_view(other, x="150[01]", y="200[01]", zoom=0)


def test_a_result_of_an_earlier_release_shows_its_heat_map_and_regions(visit):
    page = visit(EARLIER, role=Role.VIEWER)
    expect(page.locator("img.heat")).to_have_attribute("src", "/api/files/3/heatmap.png")
    page.keyboard.press("r")
    expect(page.locator(".regions [aria-current=true]")).to_contain_text("suspicious")
    expect(page.locator("#pens")).to_have_count(0)


def test_a_label_is_drawn_changed_and_removed(lab, visit):
    page = visit(view=TISSUE_VIEW)
    pen(page, "malignant").dblclick()
    drag(page, LOOP)
    card = page.locator(".place").last
    expect_saved(card, "malignant")
    (row,) = lab.rows("annotations")
    assert (row.x_px, row.y_px, row.width_px, row.height_px) == pytest.approx((1390, 1700, 250, 200), abs=2)
    button(card, "normal").dblclick()
    expect_saved(card, "normal")
    page.reload()
    expect(page.locator("path.label.normal")).to_be_visible()
    button(card, "Remove").dblclick()
    expect(card).to_contain_text("removed by Ada")
    assert [(row.label, row.revision) for row in lab.rows("annotations")] == [(None, 3)]


def test_a_straight_drag_and_the_keyboard_label_rectangles(lab, visit):
    page = visit(view=TISSUE_VIEW)
    page.keyboard.press("n")
    drag(page, [(-100, -100), (100, 100)])
    page.keyboard.press("b")
    page.keyboard.press("Enter")
    expect(page.get_by_text("Labeled by Ada")).to_have_count(2)
    assert [len(row.outline_px) for row in lab.rows("annotations")] == [4, 4]


def test_a_slow_save_never_overwrites_its_correction(lab, visit):
    page, held = visit(), []
    page.route(SAVES, lambda route: route.continue_() if held else held.append(route))
    card = page.locator(".place").first
    for label in ("malignant", "benign", "normal"):
        button(card, label).click()
    expect(card).to_contain_text("Saving")
    held[0].continue_()
    expect_saved(card, "normal")
    assert stored(lab) == ["normal"]


def test_the_second_of_two_reviewers_is_told(lab, visit):
    first, second = (visit(name=name).locator(".place").first for name in ("Ada", "Bo"))
    button(first, "malignant").click()
    expect_saved(first, "malignant")
    button(second, "normal").click()
    expect(second).to_contain_text("Not saved. Ada labeled it malignant in the meantime.")
    button(second, "normal").click()
    expect_saved(second, "normal")
    assert stored(lab) == ["normal"]


def test_a_failed_save_says_what_happened_and_keeps_the_drawing(lab, visit):
    page = visit(view=TISSUE_VIEW)
    page.route(SAVES, lambda route: route.abort(), times=1)
    page.keyboard.press("m")
    drag(page, LOOP)
    expect(page.locator("#view-problem")).to_contain_text("The service did not answer")
    card = page.locator(".place").last
    button(card, "malignant").click()
    expect_saved(card, "malignant")
    lab.run("token", "revoke", "Ada")
    button(card, "normal").click()
    expect(card).to_contain_text("Not saved. Your session has ended.")
    assert stored(lab) == ["malignant"]


def test_a_drawing_on_glass_is_refused_and_leaves_no_card(visit):
    page = visit(view="#x=4800&y=3200&zoom=0")
    page.keyboard.press("m")
    drag(page, LOOP)
    expect(page.locator("#view-problem")).to_contain_text("too little readable tissue")
    expect(page.locator(".place[data-state=failed]")).to_have_count(0)


def test_a_save_whose_answer_was_lost_counts_as_saved(visit):
    page = visit()
    page.route(SAVES, lambda route: route.fetch() and route.abort())
    button(card := page.locator(".place").first, "benign").click()
    expect_saved(card, "benign")


def test_an_erasure_ends_the_view(lab, visit):
    page = visit(TO_ERASE, "#x=500&y=400&zoom=0")
    expect(page.locator("#map")).to_have_attribute("aria-busy", "false")
    lab.run("erase", "--slide", TO_ERASE, "--yes")
    page.keyboard.press("-")
    expect(page.locator("#view-problem")).to_contain_text("replaced, purged or erased")


def test_a_purged_slide_shows_what_was_kept_and_is_fetched_again(lab, visit):
    page = visit(PURGED)
    expect(page.get_by_text("Its pixels were purged")).to_be_visible()
    expect(page.locator("#map img[src$='region-1.jpg']")).to_be_visible()
    look(page, "viewer-purged")
    jobs = lab.rows("jobs")
    page.get_by_role("button", name="Fetch it from the archive").dblclick()
    expect(page.locator("#map .leaflet-tile-loaded").first).to_be_visible()
    assert lab.rows("jobs") == jobs
