import pytest

from pipeline.model.names import are_stain, is_tissue


@pytest.mark.parametrize(
    "stain",
    [
        *("H&E", "HE", "h & e", "H-E", "H.E.", "H+E", "H/E", "H and E", "HE-Färbung", "H&E stain", "H&E 2"),
        *("H&E level 2", "H&E recut", "Hematoxylin and eosin stain method", "hematoxylin stain (substance)", "Eosin B"),
        "Ematossilina-eosina",
        *("Hämatoxylin", "Hämatoxylin-Eosin", "Haematoxylin & Eosin", "Hématoxyline-éosine", "Hematoxilina-eosina"),
        *("hematoxylin stain", "water soluble eosin stain", "Eosin Y", "Mayer's hematoxylin", "Gill II hematoxylin"),
    ],
)
def test_h_and_e_has_many_spellings(stain):
    assert are_stain([stain], "H&E")


@pytest.mark.parametrize(
    "stain",
    [
        *("Verhoeff's hematoxylin", "phosphotungstic acid-hematoxylin", "Weigert's iron hematoxylin", "HER2", "PAS"),
        *("Ki-67 with hematoxylin", "eosin methylene blue", "HE4", "Hep Par 1", "H. pylori", "Giemsa", "DAB + H"),
        *("Luxol fast blue H&E", "Verhoeff hematoxylin and eosin"),
    ],
)
def test_other_stains_are_not_h_and_e(stain):
    assert not are_stain([stain], "H&E")


@pytest.mark.parametrize(
    ("stated", "wanted"),
    [
        ("BREAST", "breast"),
        ("Upper outer quadrant of left breast", "Breast"),
        ("Mammary gland", "breast"),
        *((name, "colon") for name in ("RECTUM", "colorectal", "Colo-rectal", "Large intestine", "large bowel")),
        *((name, "colon") for name in ("Sigmoid", "Rectosigmoid junction", "cecum", "Caecum", "Hepatic flexure")),
        *((name, "colon") for name in ("ASCENDINGCOLON", "SIGMOIDCOLON", "LARGEINTESTINE", "Kolon", "Rektum")),
        ("Sigmoid colon structure", "colorectal"),
        ("ABDOMEN; Cecum", "colon"),
        ("Colon", "colon biopsy"),
        ("Tissue specimen from breast", "breast tissue"),
        ("LYMPHNODE", "lymph node"),
        ("Axillary lymph node", "lymph node"),
    ],
)
def test_a_tissue_has_many_names(stated, wanted):
    assert is_tissue(stated, wanted)


@pytest.mark.parametrize(
    ("stated", "wanted"),
    [
        *((name, "colon") for name in ("stomach", "Small intestine", "intestine", "Duodenum", "Appendix", "Anus")),
        ("Rectus abdominis", "colon"),
        ("Sigmoid sinus", "colon"),
        ("Internal mammary lymph node", "breast"),
        ("Skin of breast", "breast"),
        ("Breastbone", "breast"),
        ("Gallbladder", "bladder"),
        ("Heart", "ear"),
        ("Gall bladder", "bladder"),
        ("Bone marrow", "bone"),
        ("COLON; Liver", "colon"),
    ],
)
def test_a_name_that_only_resembles_the_tissue_is_another(stated, wanted):
    assert not is_tissue(stated, wanted)
