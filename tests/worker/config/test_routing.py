from types import SimpleNamespace

import pytest

from dicom_io.header import read_header
from pipeline.model.card import SHIPPED_MODELS, read_card
from tests.support.slides import item, still
from worker.analysis.model_cache import Models
from worker.config.model_choice import choose_model
from worker.config.routing import route
from worker.config.sections import Rule
from worker.config.settings import Settings


def choice_for(header, rule=None, **settings):
    return choose_model(Settings(**settings), rule or Rule(name=""), header, is_whole_slide=True)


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
def test_another_tissue_or_stain_gets_no_model_unless_a_rule_names_one(tmp_path, header, words):
    reason = choice_for(header, model="breast").refusal(read_card(None))
    assert words in reason if words else reason is None
    assert choice_for(header, Rule(name="own", model=tmp_path)).refusal(read_card(None)) is None


def test_the_real_slides_stain_suits_the_starter(data):
    headers = map(read_header, data.glob("dicom/wsidicomizer/*"))
    assert {choice_for(header).refusal(read_card(None)) for header in headers} == {None}


@pytest.mark.parametrize(
    ("in_header", "settings", "name"),
    [
        ("Sigmoid colon", {}, "colon"),
        ("Unknown", {"tissue": "Rectum"}, "colon"),
        ("Breast", {"tissue": "colon"}, "breast"),
        ("Colon", {"model": "breast"}, "breast"),
        ("Lymph node of colon", {}, None),
        ("Unknown", {}, None),
    ],
)
def test_the_tissue_picks_the_shipped_model_where_none_is_set(monkeypatch, tmp_path, in_header, settings, name):
    monkeypatch.setitem(SHIPPED_MODELS, "colon", tmp_path)
    assert choice_for(specimen(lab=in_header), **settings).folder == SHIPPED_MODELS.get(name)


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
