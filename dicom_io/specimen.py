"""What a header says about the tissue and its stain."""

from collections.abc import Iterator

from pydicom import Dataset

from dicom_io.header import item, text, values

# SNOMED CT and the older SNOMED RT code of each concept.
STAINING = {"127790008", "P3-00003"}
USING_SUBSTANCE = {"424361007", "G-C350"}
PROCESSING_TYPE = "111701"


def body_parts(header: Dataset) -> list[str]:
    holders = [header, *values(header, "SpecimenDescriptionSequence")]
    keywords = ("AnatomicRegionSequence", "PrimaryAnatomicStructureSequence")
    coded = [text(code, "CodeMeaning") for holder in holders for name in keywords for code in values(holder, name)]
    return list(filter(None, [text(header, "BodyPartExamined"), *coded]))


def specimen_descriptions(header: Dataset) -> list[str]:
    return [
        words
        for specimen in values(header, "SpecimenDescriptionSequence")
        for words in (
            text(specimen, "SpecimenIdentifier"),
            text(specimen, "SpecimenShortDescription"),
            text(specimen, "SpecimenDetailedDescription"),
            text(item(specimen, "SpecimenTypeCodeSequence"), "CodeMeaning"),
        )
        if words
    ]


def stains(header: Dataset) -> list[str]:
    return list(filter(None, _substances(header)))


def _substances(header: Dataset) -> Iterator[str]:
    for specimen in values(header, "SpecimenDescriptionSequence"):
        for step in values(specimen, "SpecimenPreparationSequence"):
            entries = values(step, "SpecimenPreparationStepContentItemSequence")
            named = [(text(item(entry, "ConceptNameCodeSequence"), "CodeValue"), entry) for entry in entries]
            kinds = {text(item(e, "ConceptCodeSequence"), "CodeValue") for name, e in named if name == PROCESSING_TYPE}
            if kinds <= STAINING:
                for name, entry in named:
                    if name in USING_SUBSTANCE:
                        yield text(item(entry, "ConceptCodeSequence"), "CodeMeaning") or text(entry, "TextValue")
