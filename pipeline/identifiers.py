"""Identifiers, as people type them and as spreadsheets change them."""

import re
import unicodedata

# A spreadsheet drops the zeros before a number, and may add decimals.
NUMBER = re.compile(r"0*(\d+)(?:[.,]00?)?")
DASHES = re.compile(r"[\u2010-\u2015\u2212]")


def spelling(identifier: str) -> str:
    """Letter case, padding, invisible characters and the kind of dash mean nothing."""
    plain = unicodedata.normalize("NFKC", identifier).casefold()
    visible = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")
    return DASHES.sub("-", " ".join(visible.split()))


def key_of(identifier: str) -> str:
    """Shared by all that may be the same. Keys are stored, so a change here needs a migration."""
    spelled = spelling(identifier)
    return number[1] if (number := NUMBER.fullmatch(spelled)) else spelled
