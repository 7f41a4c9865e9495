"""Working through the worklist, in headless Chromium."""

from contextlib import ExitStack, closing

import pytest
from playwright.sync_api import expect

from tests.support.browser import look, watched_page
from tests.support.cases import analyze, receive, slide
from tests.support.diagnoses import labels
from tests.support.service import Service
from worker.auth.tokens import Role, User, issue_token
from worker.lifecycle.scans import delete_scans

pytestmark = pytest.mark.slow

MARKUP = "<img src=x onerror=alert(1)>"
SIGN_OFF = "**/case/sign-off"


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    destinations = [{"name": "pacs", "address": "PACS@127.0.0.1:1", "needs_release": True}]
    with closing(Service(tmp_path_factory.mktemp("worklist") / "site", destinations=destinations)) as lab:
        lab.start("console")
        yield lab


@pytest.fixture
def lab(console):
    with console.context.database.write() as connection:
        delete_scans(connection, [row.id for row in console.rows("slides")])
    return console


@pytest.fixture
def visit(lab, browser):
    with ExitStack() as pages:

        def sign_in(name, path="/", role=Role.REVIEWER):
            page = pages.enter_context(watched_page(browser))
            page.goto(f"{lab.url}/sign-in?link={issue_token(lab.context.database, User(name, role), 'test', 'link')}")
            page.goto(lab.url + path)
            return page

        yield sign_in


def fill_in(page, comment=""):
    page.get_by_label("I disagree").check()
    page.get_by_label("Malignant", exact=True).check()
    page.get_by_label("Comment").fill(comment)
    return page.locator("#sign-off button")


def sign_offs_of(lab, slide_id):
    return [row for row in lab.rows("signed_slides") if row.slide_id == slide_id]


def test_a_reviewer_takes_a_case_steps_through_it_signs_off_and_reopens(lab, visit):
    slide(lab, "benign", barcode="GLASS-1")
    slide(lab, "malignant", barcode="GLASS-2")
    page = visit("Ada")
    expect(page.locator("tbody tr")).to_contain_text(["2 of 2 analyzed"])
    page.get_by_role("link", name="A-1").click()
    page.get_by_role("button", name="Take").click()
    expect(page.get_by_text("You have not opened 2 of its 2 slides")).to_be_visible()
    look(page, "case-taken")
    page.get_by_role("link", name="Go through the slides").click()
    expect(page.locator("h1")).to_contain_text("GLASS-2")
    page.wait_for_load_state()
    page.get_by_label("Labels").focus()
    page.keyboard.press("j")
    expect(page.locator("h1")).to_contain_text("GLASS-1")
    page.get_by_role("link", name="Previous slide").click()
    page.get_by_role("link", name="Sign off the case").click()
    button = fill_in(page, f"{MARKUP}\nSecond line")
    expect(page.get_by_text("not opened")).to_have_count(0)
    button.click()
    expect(page.get_by_text("No case is open")).to_be_visible()
    look(page, "worklist-done")
    assert labels(lab) == ["malignant"] * 2
    page.get_by_role("link", name="See it, or reopen").click()
    expect(page.locator("#sign-offs")).to_contain_text(MARKUP)
    look(page, "case-closed")
    page.get_by_role("button", name="Reopen").dblclick()
    expect(page.locator("#sign-off")).to_be_visible()
    assert labels(lab) == [None] * 2


def test_a_double_click_signs_off_once(lab, visit):
    slide_id = slide(lab)
    page = visit("Ada", f"/slides/{slide_id}/case")
    fill_in(page).dblclick()
    expect(page.get_by_text("Your sign-off is saved")).to_be_visible()
    assert len(sign_offs_of(lab, slide_id)) == 1


def test_a_slide_that_overtakes_a_slow_sign_off_is_not_signed_off_unseen(lab, visit):
    slide_id = slide(lab)
    page = visit("Ada", f"/slides/{slide_id}/case")
    page.route(SIGN_OFF, lambda route: (slide(lab, "malignant", barcode="LATE"), route.continue_()))
    fill_in(page, "My long comment").click()
    expect(page.locator("#refusal")).to_contain_text("The case has changed")
    expect(page.locator(".case-slides li").first).to_contain_text("LATE")
    expect(page.get_by_label("Comment")).to_have_value("My long comment")
    expect(page.locator("[name=agrees]:checked")).to_have_count(0)
    look(page, "case-changed")
    assert sign_offs_of(lab, slide_id) == []


def test_a_sign_off_whose_answer_was_lost_can_be_sent_again(lab, visit):
    slide_id = slide(lab)
    page = visit("Ada", f"/slides/{slide_id}/case")

    def send_twice(route):
        route.fetch(max_redirects=0)
        route.continue_()

    page.route(SIGN_OFF, send_twice)
    fill_in(page, "One\nTwo").click()
    expect(page.get_by_text("Your sign-off is saved")).to_be_visible()
    assert len(sign_offs_of(lab, slide_id)) == 1


def test_two_reviewers_on_one_case(lab, visit):
    slide_id = slide(lab)
    ada, bo = (visit(name, f"/slides/{slide_id}/case") for name in ("Ada", "Bo"))
    ada.get_by_role("button", name="Take").click()
    expect(ada.locator("#review")).to_contain_text("With you")
    bo.get_by_role("button", name="Take").click()
    expect(bo.locator("#refusal")).to_contain_text("Ada has taken this case")
    late = fill_in(bo, "Bo's thoughts")
    expect(late).to_have_text("Take over from Ada and sign off")
    fill_in(ada).click()
    expect(ada.get_by_text("Your sign-off is saved")).to_be_visible()
    late.click()
    expect(bo.locator("#refusal")).to_contain_text("Ada has signed this case off")
    expect(bo.get_by_text("Bo's thoughts")).to_be_visible()
    look(bo, "case-second")
    assert len(sign_offs_of(lab, slide_id)) == 1


def test_searching_paging_and_views(lab, visit):
    analyze(lab, receive(lab, "S27-1", name="Müller^Jörg"), "indeterminate", tissue="colon", needs_rescan=True)
    for number, outcome in enumerate(["failed", "queued", "skipped"], 2):
        slide(lab, outcome, f"S27-{number}", name=MARKUP)
    page = visit("Vi", "/?limit=3", Role.VIEWER)
    rows = page.locator("tbody tr")
    expect(page.locator("#total")).to_contain_text("4 cases")
    look(page, "worklist-failing")
    page.get_by_role("link", name="Next").click()
    expect(rows).to_contain_text(["S27-4"])
    page.get_by_role("link", name="Previous").click()
    expect(rows).to_have_count(3)
    for view in ("colon", "To rescan"):
        page.get_by_role("link", name=view).first.click()
        expect(page.locator(".case b")).to_have_text(["S27-1"])
    for typed, found in (("ULLE", ["S27-1"]), ("<img 27-3", ["S27-3"]), ('"><b>%', [])):
        page.get_by_role("searchbox").fill(typed)
        page.keyboard.press("Enter")
        expect(page.locator("q")).to_have_text(typed)
        expect(page.locator(".case b")).to_have_text(found)


def test_a_report_is_released_from_its_view(lab, visit):
    slide(lab)
    page = visit("Ada")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("link", name="To release 1").click()
    page.get_by_role("link", name="A-1").click()
    with page.expect_navigation():
        page.get_by_role("button", name="Release report").click()
    page.goto(f"{lab.url}/?view=release")
    expect(page.get_by_text("No report awaits release")).to_be_visible()
