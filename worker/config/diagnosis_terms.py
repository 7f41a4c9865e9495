"""A lab's own words and codes for the three labels."""

import unicodedata
from fnmatch import fnmatchcase
from functools import cache
from glob import escape
from itertools import combinations
from typing import Self

from pydantic import model_validator

from pipeline.model.card import Label
from worker.config.sections import Section


class DiagnosisTerms(Section):
    """Letter case, spacing and a final period are ignored, and * stands for any text."""

    normal: tuple[str, ...] = ()
    benign: tuple[str, ...] = ()
    malignant: tuple[str, ...] = ()

    def labels_of(self, written: str) -> list[Label]:
        """A term that is listed whole goes before any with a *. Several labels mean that the lists overlap."""
        term, listed = _plain(written), {label: self._terms(label) for label in Label}
        return [label for label, own in listed.items() if term in own] or [
            label for label, own in listed.items() if any(_fits(term, pattern) for pattern in own if "*" in pattern)
        ]

    def _terms(self, label: Label) -> frozenset[str]:
        return _plain_terms((label, *getattr(self, label)))

    @model_validator(mode="after")
    def _each_has_one_label(self) -> Self:
        for one, other in combinations(Label, 2):
            if shared := self._terms(one) & self._terms(other):
                raise ValueError(f"{min(shared)!r} cannot be both {one} and {other}")
        return self


@cache
def _plain_terms(terms: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(_plain, terms))


def _plain(term: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", term).casefold().split()).removesuffix(".")


def _fits(term: str, pattern: str) -> bool:
    return fnmatchcase(term, "*".join(map(escape, pattern.split("*"))))
