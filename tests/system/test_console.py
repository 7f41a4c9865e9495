"""Three people and their tasks, in headless Chromium. Set SCREENSHOTS to a folder to keep a picture of each page."""

import csv
import re

import pytest
from playwright.sync_api import expect

from dicom_io.writing.images import Subject
from pipeline.model.card import read_card
from tests.support.browser import chromium, look, watched_page
from tests.support.slides import still

pytestmark = pytest.mark.slow
MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def page():
    with chromium() as browser, watched_page(browser) as page:
        yield page


def sign_in(page, lab, role):
    page.goto(lab.url)
    look(page, "sign-in")
    page.keyboard.type(lab.run("token", "issue", role, "--role", role).stdout.strip())
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Worklist")).to_be_visible()


def test_the_administrator_sees_what_failed_and_mends_it(service, archive, page, tmp_path):
    lab = service(send_to=[archive.address])
    lab.start()
    page.goto(re.search(r"http://\S+link=\S+", lab.log)[0])
    expect(page.get_by_text("No slides yet")).to_be_visible()
    look(page, "worklist-empty")
    page.get_by_role("link", name="Queue").click()
    expect(page.locator("#headline")).to_have_text("All is well. Nothing is waiting.")
    look(page, "queue-empty")
    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#headline")).to_contain_text("Analysis is paused")

    archive.answer = lambda _: 0xA900
    cut = still(tmp_path, 2)
    cut.write_bytes(cut.read_bytes()[:9000])
    lab.send(still(tmp_path, 0), still(tmp_path, 1), cut)
    expect(page.locator("#count-queued b")).to_have_text("3")
    page.locator("#urgent-2").click()
    page.mouse.move(0, 0)
    expect(page.get_by_text("Queued (urgent)")).to_be_visible()
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#failed")).to_contain_text("cut short")
    expect(page.locator("#refused").get_by_text("status A900")).to_have_count(2)
    look(page, "queue-failing")
    archive.answer = lambda _: 0
    page.locator("#retry-1").click()
    page.mouse.move(0, 0)
    expect(page.locator("#refused").get_by_text("status A900")).to_have_count(1)
    lab.until(lambda: len(archive.reports) == 1)
    page.get_by_role("link", name="Slide 3").click()
    look(page, "slide-failed")
    page.go_back()
    lab.kill(lab.processes[0])
    expect(page.locator("#headline")).to_contain_text("out of date")


def test_the_pathologist_reviews_labels_trains_and_switches(service, page, tmp_path, lesion_slide):
    lab = service(retention_days=0, viewer_url="https://viewer.example/studies/{study_uid}")
    lab.take(*lesion_slide)
    lab.take(
        *(
            still(tmp_path, seed, lesion=seed % 2 == 1, subject=Subject(f"P-{seed}", MARKUP, f"ACC-{seed}"))
            for seed in range(2, 14)
        )
    )
    lab.queue_complete()
    lab.work()
    serve = lab.start()
    lab.until(lambda: not lab.spooled())
    sign_in(page, lab, "reviewer")
    expect(page.locator("tbody tr").first).to_contain_text("malignant")
    expect(page.get_by_text(MARKUP).first).to_be_visible()
    look(page, "worklist")
    page.get_by_text("ACC-1", exact=True).click()
    page.get_by_role("link", name="GLASS-1").click()
    expect(page.get_by_role("link", name="Open in viewer")).to_have_attribute("href", re.compile(r"/studies/[\d.]+$"))
    page.wait_for_function("() => document.querySelector('#close-ups img').naturalWidth === 1024")
    look(page, "slide")
    with page.expect_download() as download:
        page.get_by_role("link", name="Report (SR)").click()
    assert download.value.path().read_bytes()[128:132] == b"DICM"
    page.get_by_role("link", name="Case ACC-1").click()
    expect(page.get_by_text("1 of 1 slides")).to_be_visible()
    look(page, "case")

    for slide_id in range(2, 14):
        page.goto(f"{lab.url}/slides/{slide_id}")
        page.locator(".place").focus()
        page.keyboard.press("m" if slide_id % 2 else "n")
        expect(page.locator("[data-state=saved] [aria-pressed=true]")).to_have_text(
            "malignant" if slide_id % 2 else "normal"
        )
    page.get_by_role("link", name="Labels").click()
    expect(page.locator(".class-malignant td")).to_have_text(["malignant", "6", "6"])
    expect(page.get_by_role("cell", name="100%")).to_be_visible()
    look(page, "labels")

    lab.run("labels", "export", tmp_path / "fields")
    assert "P-" not in (tmp_path / "fields/manifest.csv").read_text()
    assert (
        lab.run(
            "train", tmp_path / "fields/manifest.csv", "--out", tmp_path / "ours", "--features", "pftas", "--pca", 5
        ).exit_code
        == 0
    )
    lab.kill(serve)
    lab.start("serve", "--model", tmp_path / "ours")
    lab.send(still(tmp_path, 3, lesion=True))
    *earlier, latest = lab.finished(14)
    assert {record["model"].partition("@")[0] for record in earlier} == {"synthetic"}
    assert latest["model"].partition("@")[0] == "ours"
    assert latest["status"] == "analyzed"
    assert read_card(tmp_path / "ours").cross_validation["auc"] > 0.9


def test_the_researcher_filters_and_exports(service, page, tmp_path):
    lab = service()
    lab.take(*(still(tmp_path, seed, lesion=seed == 0) for seed in range(3)), still(tmp_path, mpp=None))
    lab.work()
    lab.start("console")
    sign_in(page, lab, "viewer")
    page.get_by_role("link", name="Filter and export slides").click()
    page.get_by_label("Verdict").select_option("benign")
    page.get_by_role("button", name="Filter").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    assert sorted(
        row["patient_id"] for row in csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    ) == ["P-1", "P-2"]
    page.goto(f"{lab.url}/slides/4")
    expect(page.get_by_text("Why there is no verdict")).to_be_visible()
    expect(page.locator("main form, #pens")).to_have_count(0)
    look(page, "slide-withheld")
    page.goto(f"{lab.url}/?since=soon")
    expect(page.get_by_text("write the day as YYYY-MM-DD")).to_be_visible()
    look(page, "error")
