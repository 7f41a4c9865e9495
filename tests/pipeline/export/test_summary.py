"""The words of the report and of the summary picture."""

from dataclasses import replace

import numpy as np
import pytest

from pipeline import wording
from pipeline.export import summary
from pipeline.findings import Assessment, Findings, ModelIdentity, Region, RegionKind
from pipeline.synthetic.drawing import synthetic_slide

REGION = Region(RegionKind.SUSPICIOUS, [(0, 0), (90, 0), (0, 90)], (9, 9), 0.1, 0.2, 0.7)


@pytest.fixture
def findings():
    return Findings(
        reason="It needs review.",
        assessment=Assessment(),
        is_whole_slide=True,
        width_px=99,
        height_px=99,
        model=ModelIdentity("m", "0"),
        device="cpu",
        seconds={},
        overview=np.zeros((99, 99, 3), np.uint8),
    )


@pytest.fixture
def written(monkeypatch):
    def words_on(findings):
        lines = []
        monkeypatch.setattr(summary, "_write", lambda band, x, y, words: lines.append(words))
        summary.summary_picture(findings, synthetic_slide(1, lesion=False))
        return " ".join(lines)

    return words_on


def test_what_was_found_comes_before_why_there_is_no_verdict(findings):
    found = replace(findings, malignancy=0.7, anomalous=True, regions=[REGION] * 2)
    assert wording.conclusion(found) == (
        "Indeterminate. The malignancy score is 0.70, on a scale from 0 to 1. 2 regions are suspicious. "
        "Some tissue is unlike the model's normal tissue. It needs review."
    )


def test_a_map_without_scores_does_not_pass_for_a_clean_one(findings, written):
    assert "in yellow" not in written(findings)


def test_a_summary_says_that_it_shows_only_the_first_regions(findings, written):
    assert "first 4 of 6 regions" in written(replace(findings, regions=[REGION] * 6))
