"""From an assessment to the verdict, and to what else may be shown."""

from collections.abc import Iterator
from dataclasses import replace

from pipeline.decision.mandate import Mandate
from pipeline.decision.reasons import Reason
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
    yield found.damage is None and found.unread_mm2 == 0, found.damage or Reason.PARTLY_UNREAD.sentence()
    yield found.inked_mm2 == 0, Reason.INK.sentence(area_mm2=found.inked_mm2 or 0)
    score, threshold = found.malignancy, mandate.thresholds.benign_below
    if score is None or threshold is None:
        yield False, mandate.refusal or Reason.NO_SCORE.sentence()
        return
    yield score < threshold, Reason.SCORE_BETWEEN.sentence(score=score)
    yield score < mandate.suspicious_from, Reason.SUSPICIOUS_REGION.sentence()
    yield found.needs_rescan is False, Reason.NEEDS_RESCAN.sentence()
    yield found.is_focus_unknown is False, Reason.FOCUS_UNKNOWN.sentence()
    yield found.anomalous is False, Reason.ANOMALOUS.sentence()
    yield found.unjudged_share <= rule.max_unjudged_share, Reason.MUCH_UNJUDGED.sentence(share=found.unjudged_share)
    largest_mm2 = found.largest_artifact_mm2
    yield largest_mm2 <= rule.max_artifact_mm2, Reason.LARGE_ARTIFACT.sentence(area_mm2=largest_mm2)
