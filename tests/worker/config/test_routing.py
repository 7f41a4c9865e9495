from types import SimpleNamespace

import pytest

from dicom_io.header import read_header
from pipeline.model.card import read_card
from tests.support.slides import item, still
from worker.analysis.model_cache import Models
from worker.config.routing import route, skip_reason
from worker.config.sections import Rule
from worker.config.settings import Settings


def code(value, meaning):
    return [item(CodeValue=value, CodingSchemeDesignator="SCT", CodeMeaning=meaning)]


def specimen(*stains, lab="Breast"):
    step = [
        item(
            ConceptNameCodeSequence=code("111701", "Processing type"), ConceptCodeSequence=code("127790008", "Staining")
        )
    ]
    step += [
        item(ConceptNameCodeSequence=code("424361007", "Using substance"), ConceptCodeSequence=code("1", stain))
        for stain in stains
    ]
    preparation = [item(SpecimenPreparationStepContentItemSequence=step)]
    described = item(
        SpecimenShortDescription="Core biopsy",
        PrimaryAnatomicStructureSequence=code("2", lab),
        SpecimenPreparationSequence=preparation,
    )
    return item(
        SOPClassUID="1.2.840.10008.5.1.4.1.1.77.1.6", Manufacturer="Acme [EU]", SpecimenDescriptionSequence=[described]
    )


@pytest.mark.parametrize(
    ("match", "meets"),
    [
        ({"sender": "scan*"}, True),
        ({"sender": "SCAN"}, False),
        ({"sop_class": "*whole slide*", "body_part": "breast"}, True),
        ({"sop_class": "1.2.840.10008.5.1.4.1.1.7"}, False),
        ({"specimen": "core*", "stain": "*eosin*"}, True),
        ({"stain": "HER2"}, False),
        ({"header": {"Manufacturer": "acme [eu]", "00400600": "Core biopsy"}}, True),
        ({"header": {"StationName": "*"}}, False),
    ],
)
def test_the_first_rule_that_matches_wins(match, meets):
    settings = Settings(rules=[{"name": "first", "match": match}, {"name": "second"}])
    assert route(settings, specimen("hematoxylin stain", "eosin stain"), "SCANNER").name == (
        "first" if meets else "second"
    )


@pytest.mark.parametrize(
    ("header", "words"),
    [
        (specimen("hematoxylin stain", "water soluble eosin stain"), None),
        (specimen("H&E", lab="Left breast structure"), None),
        (specimen(lab="Unknown"), None),
        (specimen("H&E", lab="Lung"), "another tissue"),
        (specimen("hematoxylin stain", "anti-HER2 antibody"), "another stain"),
    ],
)
def test_another_tissue_or_stain_is_skipped_unless_a_rule_names_a_model(tmp_path, header, words):
    reason = skip_reason(Rule(name="none"), header, read_card(None), None)
    assert words in reason if words else reason is None
    assert skip_reason(Rule(name="own", model=tmp_path), header, read_card(None), None) is None


def test_the_real_slides_stain_suits_the_starter(data):
    for path in data.glob("dicom/wsidicomizer/*"):
        assert skip_reason(Rule(name=""), read_header(path), read_card(None), None) is None


def test_models_are_kept_within_the_memory_budget(monkeypatch, tmp_path):
    folders = [tmp_path / name for name in "abc"]
    models = Models(Settings(model_memory_mb=1))
    monkeypatch.setattr("worker.analysis.model_cache.Model", lambda *_: SimpleNamespace(size_bytes=400_000))
    for folder in (folders[0], folders[1], folders[0], folders[2]):
        models.get(folder)
    assert {folder for folder, _ in models.loaded} == {folders[0], folders[2]}


def test_the_route_command_shows_the_rule(service, tmp_path):
    lab = service(rules=[{"name": "no-cameras", "match": {"sender": "CAMERA"}, "skip": True}])
    path = still(tmp_path)
    assert "The rule 'no-cameras' skips it" in lab.run("route", path, "--sender", "CAMERA").stdout
    assert "Analyzed" in lab.run("route", path).stdout
