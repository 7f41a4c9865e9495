"""An operator's work on the Queue page, in headless Chromium."""

import re
import threading
from contextlib import ExitStack
from itertools import count

import pytest
import uvicorn
from playwright.sync_api import expect

from tests.support.browser import look, watched_page
from tests.support.corrections import BUSY, changed
from tests.support.queues import actions_of, seem_alive, token_of
from tests.support.slides import still
from worker.storage.tables import now
from worker.web.server import create_app

pytestmark = pytest.mark.slow


@pytest.fixture
def lab(service, archive):
    """Its console runs in this process, which starts much faster."""
    lab = service(destinations=[{"name": "pacs", "address": archive.address}], retry_delay_s=200)
    seem_alive(lab)
    server = uvicorn.Server(uvicorn.Config(create_app(lab.context), port=lab.settings.http_port, log_config=None))
    serving = threading.Thread(target=server.run)
    serving.start()
    lab.until(lambda: server.started)
    yield lab
    server.should_exit = server.force_exit = True
    serving.join()


@pytest.fixture
def visit(browser, lab):
    """Opens a page as a new person, who says yes to every question. The test moves the page's clock."""
    numbers = count(1)

    def visit(path="/queue", role="operator"):
        page = stack.enter_context(watched_page(browser))
        page.questions, page.token = [], token_of(lab, role, f"{role}-{next(numbers)}")
        page.on("dialog", lambda dialog: (page.questions.append(dialog.message), dialog.accept()))
        page.clock.install()
        page.goto(lab.url + path)
        sign_in(page)
        return page

    with ExitStack() as stack:
        yield visit


def sign_in(page):
    page.get_by_label("Token").fill(page.token)
    page.get_by_role("button", name="Sign in").dblclick()
    expect(page.get_by_role("button", name="Sign out")).to_be_visible()
    page.wait_for_load_state()
    page.mouse.move(0, 0)


def shows(page, selector, words):
    """Without waiting for the next refresh."""
    page.clock.run_for(2000)
    expect(page.locator(selector)).to_contain_text(words)


def take(lab, folder, number):
    lab.take(*(still(folder, seed) for seed in range(number)))


def test_an_outage_is_named_and_can_be_tried_now(lab, visit, archive, tmp_path):
    page = visit()
    expect(page.locator("#headline")).to_have_text("All is well. Nothing is waiting.")
    archive.answer = lambda _: BUSY
    take(lab, tmp_path, 2)
    lab.work()
    shows(page, "#headline", "Deliveries to pacs are failing")
    expect(page.locator("#sending-1")).to_contain_text(re.compile(r"Has waited .* sNext try at \d\d:"))
    look(page, "queue-outage")
    page.locator("#try-1").dblclick()
    expect(page.locator("#sending-1")).to_contain_text("when its turn comes")
    assert [row.due_at <= now() for row in lab.rows("deliveries")] == [True, False]


def test_nothing_moves_under_the_pointer(lab, visit, tmp_path):
    take(lab, tmp_path, 3)
    page = visit()
    page.locator("#cancel-2").hover()
    place = page.locator("#cancel-2").bounding_box()
    page.mouse.down()
    lab.run("cancel", 1)
    lab.run("urgent", 3)
    shows(page, "#headline", "Not all is well")
    expect(page.locator("#behind")).to_be_visible()
    assert page.locator("#cancel-2").bounding_box() == place
    expect(page.locator("#queued-1")).to_have_class("gone")
    page.mouse.up()
    expect(page.locator("#queued-2")).to_have_class("gone")
    assert actions_of(lab, "cancel")[1:] == [("operator-1", 2)]
    page.mouse.move(0, 0)
    shows(page, "#failed", "Slide 2")
    expect(page.locator("#queued tr")).to_have_count(1)
    expect(page.locator("#behind")).to_be_hidden()


def test_the_refresh_goes_on_around_the_focus_and_a_selection(lab, visit, tmp_path):
    take(lab, tmp_path, 2)
    page = visit()
    page.get_by_role("link", name="Slide 1").focus()
    page.evaluate("getSelection().selectAllChildren(document.querySelector('#queued-2 td:nth-child(3)'))")
    selected = page.evaluate("String(getSelection())")
    lab.take(still(tmp_path, 2))
    shows(page, "#queued", "Slide 3")
    expect(page.get_by_role("link", name="Slide 1")).to_be_focused()
    assert "Has waited" in selected
    assert page.evaluate("String(getSelection())") == selected


def test_a_service_that_hangs_is_noticed(visit):
    page, unanswered = visit(), []
    page.route("**/queue", lambda route: unanswered.append(route))
    page.clock.run_for(8000)
    expect(page.locator("#headline")).to_contain_text("out of date")
    unanswered[0].continue_()
    expect(page.locator("#headline")).to_contain_text("All is well")


def test_an_expired_session_asks_for_a_sign_in_and_comes_back(lab, visit):
    page = visit("/queue/lists/failed#kept")
    expect(page).to_have_url(f"{lab.url}/queue/lists/failed#kept")
    lab.change("tokens", expires_at=now())
    shows(page, "main", "Your session has ended")
    page.token = token_of(lab, "viewer")
    sign_in(page)
    expect(page).to_have_url(f"{lab.url}/queue/lists/failed")


def test_double_clicks_on_a_slow_network_act_once(lab, visit):
    lab.run("pause")
    page, unanswered = visit(), []
    page.route("**/queue/resume", lambda route: unanswered.append(route))
    page.locator("#resume").dblclick()
    page.locator("#resume").click()
    expect(page.locator("form[aria-busy]")).to_have_count(1)
    lab.until(lambda: page.title() and unanswered)
    (request,) = unanswered
    request.continue_()
    expect(page.locator("#headline")).to_contain_text("All is well")
    expect(page.locator("#trouble")).to_be_hidden()
    assert actions_of(lab, "resume") == [("operator-1", None)]


def test_of_two_reviewers_the_second_is_told(lab, visit, archive, tmp_path):
    lab.configure(destinations=[{"name": "pacs", "address": archive.address, "needs_release": True}])
    take(lab, tmp_path, 1)
    lab.work()
    first, second = visit("/slides/1", "reviewer"), visit(role="reviewer")
    look(second, "queue-release")
    second.locator("#release-1").hover()
    first.get_by_role("button", name="Decline report").dblclick()
    expect(first.get_by_text("A reviewer declined it.")).to_be_visible()
    second.locator("#release-1").click()
    expect(second.get_by_role("alert")).to_contain_text("changed since you saw it")
    assert len(first.questions) == 1
    assert lab.work()[0]["delivery"] == "none"


def test_a_long_list_says_so_and_offers_the_rest(lab, visit, tmp_path, monkeypatch):
    monkeypatch.setattr("worker.web.queue.ROWS_OF_ONE_LIST", 21)
    image = still(tmp_path)
    lab.take(*(changed(image, SOPInstanceUID=f"1.2.{number}") for number in range(23)))
    page = visit()
    expect(page.locator("#queued tr")).to_have_count(20)
    page.get_by_role("link", name="Show all 23").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator("#queued td:first-child")).to_have_text(["Slide 22", "Slide 23"])
    look(page, "queue-list")


def test_versions_are_compared_and_each_removal_is_confirmed_by_itself(lab, visit, archive, tmp_path):
    lab.configure(destinations=[{"name": name, "address": archive.address} for name in ("pacs", "second")])
    lab.take(image := still(tmp_path))
    lab.work()
    lab.take(changed(image, PatientID="<b>P-RIGHT</b>"))
    page = visit()
    page.get_by_role("link", name="Compare the versions").click()
    expect(page.locator(".differs td")).to_have_text(["P-0", "<b>P-RIGHT</b>"])
    page.wait_for_function("() => [...document.images].filter((image) => image.naturalWidth).length === 2")
    look(page, "versions")
    page.get_by_role("button", name="Use the held version").dblclick()
    expect(page).to_have_url(f"{lab.url}/slides/2")
    (question,) = page.questions
    assert "Slide 1 will be withdrawn, and all its pixels deleted. What it has sent (2 objects)" in question

    page.goto(f"{lab.url}/queue")
    expect(page.locator("#removal-1")).to_contain_text(archive.reports[0].SOPInstanceUID)
    look(page, "queue-removals")
    page.locator("#removed-1").dblclick()
    expect(page.locator("#headline")).to_contain_text("1 object must be removed")
    assert [row.status for row in lab.rows("deliveries")] == ["cancelled", "to_remove"]
