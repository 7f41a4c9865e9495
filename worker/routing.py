"""Which rule a slide meets, and whether the model suits it."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword
from pydicom.multival import MultiValue
from pydicom.uid import UID

from dicom_io import specimen
from dicom_io.header import text
from pipeline.card import Card
from worker.config.sections import Match, Rule
from worker.config.settings import Settings

DEFAULT_RULE = "(no rule)"
H_AND_E = re.compile(r"h(a?)ematox|eosin|^h ?(&|and|\+|/)? ?e\b", re.IGNORECASE)
UNSPECIFIED = re.compile(r"unk(n?)own|not (specified|reported)|unspecified|^other$|^tissue|^none$", re.IGNORECASE)
SAME_TISSUE = [("breast", "mamma", "nipple"), ("colon", "colorect", "rect", "large intestine")]


def route(settings: Settings, header: Dataset, sender: str) -> Rule:
    """The first rule that matches, with the default model filled in."""
    rule = next((rule for rule in settings.rules if _matches(rule.match, header, sender)), Rule(name=DEFAULT_RULE))
    return rule.model_copy(update={"model": rule.model or settings.model})


def skip_reason(rule: Rule, header: Dataset, card: Card, default_model: object) -> str | None:
    """A rule that names its own model vouches for it. Header text stays out of the reason, which is logged."""
    if rule.skip:
        return f"The rule {rule.name!r} skips it."
    if rule.model != default_model:
        return None
    parts = [part.casefold() for part in specimen.body_parts(header) if not UNSPECIFIED.search(part)]
    if card.tissue and parts:
        tissue = card.tissue.casefold()
        names = next((names for names in SAME_TISSUE if tissue.startswith(names)), (tissue,))
        if not any(name in part for part in parts for name in names):
            return f"The header names another tissue than the model's ({card.tissue}). Add a rule with a model for it."
    stains = [stain for stain in specimen.stains(header) if not UNSPECIFIED.search(stain)]
    if card.stain and stains:
        if H_AND_E.search(card.stain):
            # Hematoxylin is also the counterstain of immunohistochemistry, so every substance must fit.
            fits = all(H_AND_E.search(stain) for stain in stains)
        else:
            fits = any(card.stain.casefold() in stain.casefold() for stain in stains)
        if not fits:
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
