"""Keeps a whole slide's features for training. A disk that cannot take them costs no result."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from pydicom import Dataset
from sqlalchemy import Connection

from dicom_io import specimen
from pipeline.analysis import Model, thread_pool
from pipeline.decision.assessment import is_other_stain
from pipeline.errors import ComputationError, ModelError
from pipeline.features.examination import Examination, Progress
from pipeline.features.fields import Field, Stopwatch
from pipeline.features.stored import feature_key
from pipeline.findings import Findings, Flaws
from pipeline.model.card import read_card
from pipeline.slides.protocol import Slide
from worker.analysis.model_cache import Models
from worker.config.model_choice import ModelChoice
from worker.config.routing import stain_mismatch
from worker.context import Context
from worker.lifecycle.features import KeptFeatures, replace_features
from worker.storage.feature_files import FeatureWriter
from worker.storage.rows import Job

log = logging.getLogger(__name__)


class FeatureKeeper:
    """Use it in a `with` around the transaction that stores the result. Without `start`, it keeps nothing."""

    def __init__(self, context: Context, job: Job) -> None:
        self._context, self._scan_id, self._is_shadow = context, job.slide_id, job.shadow
        self._writer: FeatureWriter | None = None
        self._kept: KeptFeatures | None = None
        self._has_tissue = False
        self._replaced: list[str] | None = None

    def start(self, slide: Slide, model: Model) -> None:
        if not self._wants(slide) or model.scale_problem(slide):
            return
        spool, key = self._context.spool, feature_key(model.recipe, model.features, model.bundle.heads.relevance)
        if shutil.disk_usage(spool.folder).free < self._context.settings.min_free_gb * 1e9:
            log.warning("Slide %d: its features are not kept, because the disk is nearly full.", self._scan_id)
            return
        with self._unless_disk_fails():
            self._writer = FeatureWriter(spool.new_feature_file(self._scan_id), key)

    def add(self, field: Field) -> None:
        if self._writer:
            self._has_tissue = True
            with self._unless_disk_fails():
                self._writer.add(field)

    def finish(self, flaws: Flaws | None, header: Dataset) -> None:
        if (writer := self._writer) and flaws and self._has_tissue:
            with self._unless_disk_fails():
                writer.finish(flaws)
                self._kept = KeptFeatures(
                    writer.path.name, writer.path.stat().st_size, writer.key, specimen.stains(header)
                )

    def measure_unjudged(
        self, slide: Slide, findings: Findings, choice: ModelChoice, models: Models, progress: Progress
    ) -> None:
        """So that a lab can train for a tissue that has no model yet. The model that was tried lends its recipe."""
        if not (self._wants(slide) and findings.flaws):
            return
        try:
            card = read_card(choice.folder)
            if stain_mismatch(choice.header, card) or is_other_stain(card, findings.flaws.looks_like_he):
                return
            model = models.get(choice.folder)
            self.start(slide, model)
            if self._writer:
                self.finish(self._measure(slide, model, progress), choice.header)
        except (ModelError, ComputationError) as error:
            log.warning("Slide %d: its features are not kept. %s", self._scan_id, error)

    def record(self, connection: Connection) -> None:
        if not self._is_shadow:
            self._replaced = replace_features(connection, self._scan_id, self._kept)

    def __enter__(self) -> "FeatureKeeper":
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        """A commit that raised may have succeeded. Both files then stay, and the sweep removes the unnamed one."""
        if self._replaced is None or not self._kept:
            self._discard()
        if self._replaced and not error_type:
            self._context.spool.remove(self._replaced)

    def _wants(self, slide: Slide) -> bool:
        return slide.is_whole_slide and not self._is_shadow and self._context.settings.features_gb > 0

    def _measure(self, slide: Slide, model: Model, progress: Progress) -> Flaws:
        with thread_pool(model.threads) as pool:
            examination = Examination(slide, model.recipe, pool, Stopwatch(), progress)
            for field in examination.fields(model.extractor, model.threads):
                self.add(field)
        return examination.flaws()

    @contextmanager
    def _unless_disk_fails(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            log.warning("Slide %d: its features are not kept: %s.", self._scan_id, error.strerror)
            self._discard()

    def _discard(self) -> None:
        if self._writer:
            self._writer.path.unlink(missing_ok=True)
        self._writer = None
