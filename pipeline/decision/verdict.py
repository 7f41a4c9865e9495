"""From an assessment to the verdict, and to what else may be shown."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.decision.mandate import Mandate
from pipeline.findings import Assessment, Judgment, Verdict
from pipeline.model.card import VerdictRule


def judge(found: Assessment, mandate: Mandate, rule: VerdictRule) -> Judgment:
    judgment = Judgment(
        validated=mandate.record is not None,
        validation=mandate.record,
        familiar=found.familiar,
        tissue_mm2=found.tissue_mm2,
        unread_mm2=found.unread_mm2,
        inked_mm2=found.inked_mm2,
    )
    if not (found.familiar and mandate.shows_scores):
        if mandate.shows_scores and found.malignancy is None and found.anomalous:
            # A model that knows only normal tissue finds disease unfamiliar too. Its alarm is all that it has to say.
            judgment = _with_scores(judgment, found)
        # What a model finds unfamiliar in another tissue says nothing about the scan.
        obstacle = found.obstacle if mandate.shows_scores or found.familiar is None else None
        return replace(judgment, reason=" ".join(filter(None, [found.damage, obstacle, mandate.refusal])))
    judgment = _with_scores(judgment, found)
    if _is_malignant(found, mandate):
        return replace(judgment, verdict=Verdict.MALIGNANT, subtype=found.subtypes[True])
    objection = next((objection for holds, objection in _proofs_of_benign(found, mandate, rule) if not holds), None)
    if objection is None:
        return replace(judgment, verdict=Verdict.BENIGN, subtype=found.subtypes[False])
    return replace(judgment, reason=" ".join(dict.fromkeys(filter(None, [objection, mandate.refusal]))))


def _with_scores(judgment: Judgment, found: Assessment) -> Judgment:
    return replace(
        judgment,
        malignancy=found.malignancy,
        anomaly_score=found.anomaly_score,
        anomalous=found.anomalous,
        hlac_score=found.hlac_score,
    )


def _is_malignant(found: Assessment, mandate: Mandate) -> bool:
    """Only familiar tissue can say so."""
    score, threshold = found.familiar_malignancy, mandate.thresholds.malignant_above
    return score is not None and threshold is not None and score > threshold


def _proofs_of_benign(found: Assessment, mandate: Mandate, rule: VerdictRule) -> Iterator[tuple[bool, str]]:
    """Each is what must hold, and the reason if it does not. A missing value or NaN fails its comparison."""
    yield found.damage is None and found.unread_mm2 == 0, found.damage or "Part of the image could not be read."
    yield (
        found.inked_mm2 == 0,
        f"Ink or dirt covers {found.inked_mm2 or 0:.2g} mm², and may hide tissue. Clean the slide and scan it again.",
    )
    score, threshold = found.malignancy, mandate.thresholds.benign_below
    if score is None or threshold is None:
        yield False, mandate.refusal or "The model gave no score."
        return
    yield (
        score < threshold,
        f"The malignancy score {score:.2f} is too high for benign, and no familiar tissue scores high enough "
        "for malignant. It needs review.",
    )
    yield score < mandate.suspicious_from, "A region is suspicious, though not enough for malignant. It needs review."
    yield found.anomalous is False, "No malignancy was found, but the tissue is unlike normal tissue. It needs review."
    yield (
        found.unjudged_share <= rule.max_unjudged_share,
        f"{found.unjudged_share:.0%} of the tissue is blurred, folded, filtered out or unfamiliar to the model. "
        "Review it, or scan it again.",
    )
    yield (
        found.largest_artifact_mm2 <= rule.max_artifact_mm2,
        f"In one place, {found.largest_artifact_mm2:.2g} mm² of tissue is blurred, folded or filtered out, which "
        "could hide a tumor. Review it, or scan it again.",
    )
