"""Whether the rows hold enough patients of each kind to learn from."""

from collections.abc import Mapping, Sequence

from pipeline.errors import TrainingError
from pipeline.model.card import Label
from pipeline.training.data.manifest import Row, raise_problems

# With fewer, a fold inside a fold would lack the class.
MIN_PATIENTS = 4


def count_patients(rows: Sequence[Row]) -> tuple[int, int]:
    """Those with cancer, which any one of their rows may show, and those without."""
    with_cancer = {row.patient for row in rows if row.label == Label.MALIGNANT}
    return len(with_cancer), len({row.patient for row in rows} - with_cancer)


def check_diagnoses(rows: Sequence[Row], left_out: Mapping[Row, str]) -> None:
    """For training from slides."""
    with_cancer, without = count_patients(rows)
    if min(with_cancer, without) < MIN_PATIENTS:
        too_few = (
            f"Too few patients: {with_cancer} with cancer and {without} without have usable images. "
            f"At least {MIN_PATIENTS} of each are needed to test on patients that the model has not seen."
        )
        raise_problems([too_few, *(f"Left out {row.where}: {reason}" for row, reason in left_out.items())])


def check_classes(rows: Sequence[Row], note: str = "") -> None:
    labels = {row.label for row in rows}
    if labels != {Label.NORMAL} and (Label.MALIGNANT not in labels or len(labels) < 2):
        raise TrainingError(
            f"The images are all {' or '.join(sorted(labels)) or 'unusable'}. A model needs malignant images and "
            f"normal or benign ones; normal images alone give an anomaly-only model.{note}"
        )
    for is_malignant in {label == Label.MALIGNANT for label in labels}:
        own = [row for row in rows if (row.label == Label.MALIGNANT) == is_malignant]
        if (count := len({row.patient for row in own})) < MIN_PATIENTS:
            side = "malignant" if is_malignant else "normal or benign"
            raise TrainingError(
                f"Too few patients: the {side} images (from {own[0].where} on) come from {count}. At least "
                f"{MIN_PATIENTS} are needed to test on patients that the model has not seen.{note}"
            )
    first_of_subtype: dict[str, Row] = {}
    clashes = ((row, first_of_subtype.setdefault(row.subtype, row)) for row in rows if row.subtype)
    raise_problems(
        [
            f"{row.where}: the subtype {row.subtype!r} is {row.label} here, and {first.label} in {first.where}."
            for row, first in clashes
            if (row.label == Label.MALIGNANT) != (first.label == Label.MALIGNANT)
        ]
    )
