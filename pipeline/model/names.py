"""Whether the words in a header or an option name a model's tissue or stain."""

import re
import unicodedata

# Each tissue's names, as whole words.
SAME_TISSUE = (
    r"breasts?|mamma(ry)?|nipple",
    r"[ck]olon(ic)?|([ck]olo ?)?re[ck]t(um|al)|(recto ?)?sigmoid|c(a|o)?ec(um|al)|large ?(intestin(e|al)|bowel)"
    r"|(ascending|transverse|descending|sigmoid)colon|(hepatic|splenic|colic) flexure",
)
# "Lymph node of breast" and "skin of breast" are no breast tissue.
NEIGHBORS = re.compile(r"\b(lymph|node|sentinel|skin|arter|vein|sinus|muscle|mesent|metasta|gall|marrow|pleura)")
# These name no organ.
FILLER = re.compile(
    r"\b(unkn?own|unspecified|not (specified|reported)|other|none|nos|tissue|specimen|structure|biops(y|ies)"
    r"|resection|cancer|from|of)\b"
)
# A header may name the region of the body beside the organ.
REGIONS = {"abdomen", "chest", "thorax", "pelvis", "head", "neck", "wholebody", "entire body"}
HEMATOXYLIN = r"(h(a?e|a)matox[yi]lin|ematossilin|ha?emalum|hamalaun)\w*"
# A maker's name may go with a lone dye. Any other word, as in "Verhoeff's hematoxylin", makes it another stain.
HARMLESS_WORDS = (
    r"stain\w*|\w*farbung|routine|standard|and|und|et|y|e|s|water|alcohol|soluble|aqueous|alcoholic|solution"
    r"|mayers?|harris|gills?|ehrlichs?|carazzis?|delafields?|coles?|lillies?|phloxine?|i+|\d+"
    r"|method|procedure|substance|b"
)
DYE = re.compile(rf"\b({HEMATOXYLIN}|eosin\w*)\b")
BOTH_DYES = re.compile(rf"\bh ?(and |n )?e\b|(?=.*{HEMATOXYLIN})(?=.*eosin)")
FURTHER_STAIN = re.compile(
    r"\b(alcian|anti\w*|blue|dab|elasti\w*|ihc|immuno\w*|iron|luxol|pas|verhoeff\w*|weigert\w*)\b"
)


def is_stated(name: str) -> bool:
    return bool(_telling_words(name))


def is_tissue(stated: str, wanted: str) -> bool:
    """`stated` may hold several names, between semicolons. Each must fit."""
    names = [_telling_words(name) for name in stated.split(";")]
    organs = [name for name in names if name not in REGIONS] or names
    return all(_names_tissue(organ, _telling_words(wanted)) for organ in organs)


def is_h_and_e(stain: str) -> bool:
    """Also true for either of its two dyes, which headers often list one by one."""
    words = _words(stain)
    if BOTH_DYES.search(words):
        return not FURTHER_STAIN.search(words)
    rest, dyes = DYE.subn("", words)
    return dyes > 0 and all(re.fullmatch(HARMLESS_WORDS, word) for word in rest.split())


def are_stain(substances: list[str], wanted: str) -> bool:
    if is_h_and_e(wanted):
        # Hematoxylin is also the counterstain of immunohistochemistry, so every substance must fit.
        return all(map(is_h_and_e, substances))
    return any(_words(wanted) in _words(substance) for substance in substances)


def _names_tissue(stated: str, wanted: str) -> bool:
    # Body Part Examined has no spaces.
    if stated.replace(" ", "") == wanted.replace(" ", ""):
        return True
    if not wanted or set(NEIGHBORS.findall(stated)) - set(NEIGHBORS.findall(wanted)):
        return False
    names = next((names for names in SAME_TISSUE if re.fullmatch(names, wanted)), re.escape(wanted))
    return bool(re.search(rf"\b({names})\b", stated))


def _telling_words(name: str) -> str:
    return " ".join(FILLER.sub("", _words(name)).split())


def _words(text: str) -> str:
    """In lower case, without accents or punctuation."""
    bare = "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", bare.casefold()))
