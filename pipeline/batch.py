"""Analyzes many images in one run."""

import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError
from contextlib import nullcontext

from pipeline.analysis import Model, NoModel, analyze, thread_pool
from pipeline.features.examination import Progress
from pipeline.features.fields import Done, Field, Item, in_order
from pipeline.findings import Findings
from pipeline.slides.protocol import Slide


class Batch:
    """A still image keeps one thread busy, so stills run side by side. Whole slides use all threads, and take turns."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._turn, self._stopped = threading.Lock(), threading.Event()

    def map(self, work: Callable[[Item], Done], items: Iterable[Item]) -> Generator[Done, None, None]:
        with thread_pool(self.threads) as pool:
            try:
                yield from in_order(pool, work, items, self.threads)
            finally:
                # After Ctrl-C the pool would wait for the whole slide.
                self._stopped.set()

    def analyze(
        self,
        slide: Slide,
        model: Model | NoModel,
        tissue: str | None,
        progress: Progress = lambda _share: None,
        keep: list[Field] | None = None,
    ) -> Findings:
        def go_on(share: float) -> None:
            if self._stopped.is_set():
                raise CancelledError
            progress(share)

        with self._turn if slide.is_whole_slide else nullcontext():
            return analyze(slide, model, go_on, tissue, keep)
