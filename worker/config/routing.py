"""Which rule a slide meets, and whether the model suits it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.uid import UID

from dicom_io import specimen
from dicom_io.header import text
from dicom_io.reading.scans import Scan
from pipeline.model.card import Description
from pipeline.model.names import are_stain, is_stated
from worker.config.sections import Match, Rule
from worker.config.settings import Settings

DEFAULT_RULE = "(no rule)"


def route(settings: Settings, header: Dataset, sender: str) -> Rule:
    """The first rule that matches, with the default model filled in."""
    rule = next((rule for rule in settings.rules if _matches(rule.match, header, sender)), Rule(name=DEFAULT_RULE))
    return rule.model_copy(update={"model": rule.model or settings.model})


def header_tissue(header: Dataset) -> str | None:
    parts = filter(is_stated, specimen.body_parts(header))
    return "; ".join({part.casefold(): part for part in parts}.values()) or None


def stated_tissue(rule: Rule, header: Dataset) -> str | None:
    """The header's word stands, unless the rule matched on it and so translates it."""
    return rule.tissue if rule.tissue and rule.match.body_part else header_tissue(header) or rule.tissue


def skip_reason(rule: Rule) -> str | None:
    return f"The rule {rule.name!r} skips it." if rule.skip else None


def stain_mismatch(header: Dataset, card: Description) -> str | None:
    stains = list(filter(is_stated, specimen.stains(header)))
    if card.stain and stains and not are_stain(stains, card.stain):
        return f"The header names another stain than the model's ({card.stain}). Add a rule with a model for it."
    return None


def _matches(match: Match, header: Dataset, sender: str) -> bool:
    sop_class = UID(text(header, "SOPClassUID"))
    return (
        _fits(match.sender, [sender])
        and _fits(match.sop_class, [sop_class, sop_class.name, sop_class.keyword])
        and _fits(match.body_part, specimen.body_parts(header))
        and _fits(match.specimen, specimen.specimen_descriptions(header))
        and _fits(match.stain, specimen.stains(header))
        and all(_fits(pattern, _texts(header, keyword)) for keyword, pattern in match.header.items())
    )


def _fits(pattern: str | None, texts: Iterable[str]) -> bool:
    if pattern is None:
        return True
    literal_brackets = pattern.strip().casefold().replace("[", "[[]")
    return any(fnmatchcase(entry.strip().casefold(), literal_brackets) for entry in texts)


def _texts(header: Dataset, keyword: str) -> list[str]:
    """Every value of the attribute, at any depth."""
    tag, found = tag_for_keyword(keyword) or int(keyword, 16), []
    for element in header.iterall():
        if element.tag == tag:
            entries = element.value if isinstance(element.value, MultiValue) else [element.value]
            found += [entry.decode("latin-1") if isinstance(entry, bytes) else str(entry) for entry in entries]
    return found


def rule_for(settings: Settings, scan: Scan, sender: str) -> Rule:
    try:
        return route(settings, scan.header, sender)
    except FileNotFoundError:
        # The job will say that the pixels are gone.
        return Rule(name="", model=settings.model)
