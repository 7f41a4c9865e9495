"""Why a verdict is withheld, each with its sentence."""

from enum import Enum


class Unfamiliarity(Enum):
    """Why a field's scores cannot carry a verdict."""

    SPOILED = "it is blurred, folded or covered"
    COLORS = "its colors differ from the training images (another stain, scanner or lab)"
    TEXTURE = "its structure differs from the training images (another organ, scale or lab)"
    ORGAN = "it looks like another organ or stain"


class Reason(Enum):
    # The model
    NO_MODEL = "There is no model for this tissue, so only the scan's quality was checked."
    ONLY_FOR_OTHER_TISSUE = (
        "The model is for {tissue}, and this is another tissue, so only the scan's quality was checked. "
        "Add a rule with a model for it."
    )
    ONLY_FOR_OTHER_STAIN = (
        "The header names another stain than the model's ({stain}), so only the scan's quality was checked. "
        "Add a rule with a model for it."
    )
    ANOMALY_ONLY = "This model only checks for anomalies, and gives no verdict."
    NO_BETTER_THAN_CHANCE = (
        "In training, the model did no better than chance. Train it on more patients, or check their labels."
    )
    OTHER_PREPROCESSING = (
        "The model was trained with another version of the preprocessing. Train it again with this release."
    )
    NOT_VALIDATED = (
        "The model has not been validated on this lab's whole slides, so it gives no verdict. Your administrator can "
        "validate it on slides with known diagnoses (`histogate validate`), and then use the validated model."
    )
    VALIDATION_FELL_SHORT = "{shortfall} Your administrator can then validate the model again (`histogate validate`)."
    OTHER_PRECISION = (
        "The model was validated in {validated}, and runs in {running}, so it gives no verdict. "
        "Your administrator can set precision to auto, or validate it in this precision (`histogate validate`)."
    )
    OTHER_FEATURES = (
        "The model was validated with another encoder or preprocessing, so it gives no verdict. "
        "Your administrator can validate it again (`histogate validate`)."
    )
    NOT_FOR_STILLS = "The model's thresholds were set on whole slides, so it gives no verdict on a still image."
    NO_SCORE = "The model gave no score."

    # The tissue and the stain
    MODEL_NAMES_NO_TISSUE = (
        "The model names no tissue, so its scores are not shown. Give --tissue when you train or validate it."
    )
    TISSUE_NOT_STATED = (
        "The model is for {tissue}, and nothing says what this slide is. "
        "State the tissue in the header, in a rule or with --tissue."
    )
    OTHER_TISSUE = "The model is for {tissue}, and this is another tissue. Use a model for it."
    OTHER_TISSUE_OF_STILL = "The model was trained on still images of {tissue}, and this is another tissue."
    NOT_H_AND_E = "The stain does not look like H&E, which the model is for, so only the scan's quality was checked."

    # What could be judged
    MISSING = "{missing} Send the slide again."
    UNREAD = "{area_mm2:.2g} mm² of the image could not be read. Send the slide again."
    PARTLY_UNREAD = "Part of the image could not be read."
    NO_TISSUE = "No tissue was found."
    ONLY_INK = "No tissue was found beside what looks like ink, or like another stain than H&E."
    ALL_FILTERED = "Tissue was found, but the relevance filter took all of it for fat or glass."
    ALL_SPOILED = "The tissue is blurred, folded or covered, so the model cannot judge it."
    TOO_LITTLE_TISSUE = "Too little tissue for this model: {area_mm2:.2g} mm²."
    MOSTLY_SPOILED = "{share:.0%} of the tissue is blurred, folded or covered, so the model cannot judge it."
    UNFAMILIAR = (
        "{share:.0%} of the tissue is unfamiliar to the model: {cause}. Train a model on this lab's own images."
    )

    # What stands against benign
    INK = "Ink or dirt covers {area_mm2:.2g} mm², and may hide tissue. Clean the slide and scan it again."
    NEEDS_RESCAN = "The scan's quality is too poor to rule out a tumor. Scan it again."
    FOCUS_UNKNOWN = "The image shows too little detail to prove that it is in focus. It needs review."
    SCORE_BETWEEN = (
        "The malignancy score {score:.2f} is too high for benign, and no familiar tissue scores high enough "
        "for malignant. It needs review."
    )
    SUSPICIOUS_REGION = "A region is suspicious, though not enough for malignant. It needs review."
    ANOMALOUS = "No malignancy was found, but the tissue is unlike normal tissue. It needs review."
    MUCH_UNJUDGED = (
        "{share:.0%} of the tissue is blurred, folded, filtered out or unfamiliar to the model. It needs review."
    )
    LARGE_ARTIFACT = (
        "In one place, {area_mm2:.2g} mm² of tissue is blurred, featureless, folded or filtered out, which could hide "
        "a tumor. It needs review."
    )

    def sentence(self, **values: object) -> str:
        return self.value.format(**values)
