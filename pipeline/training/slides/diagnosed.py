"""What training and validation know of a diagnosed slide. They need none of its pixels."""

from collections.abc import Callable
from dataclasses import dataclass

from pipeline.arrays import Floats
from pipeline.features.examination import Measurements
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.score_maps import Backdrop


@dataclass(frozen=True)
class DiagnosedSlide:
    row: Row
    # Called several times, so that no slide stays in memory. A HistogateError leaves the slide out, with its reason.
    load: Callable[[], Measurements]
    # From outlines: each patch's share of tumor, by its row and column on the slide. NaN where it is unknown.
    tumor_shares: Floats | None = None
    # For the page's pictures of mistakes, where the pixels are at hand.
    load_backdrop: Callable[[], Backdrop] | None = None
