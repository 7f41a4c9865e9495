import pytest

from worker.config.settings import SettingError, load_settings
from worker.processes.components import check_exposure


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8", **options):
        (tmp_path / "settings.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "settings.toml", **options)

    return from_text


def test_options_beat_variables_which_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("HISTOGATE_DICOM_PORT", "2")
    monkeypatch.setenv("HISTOGATE_HTTP_PORT", "2")
    monkeypatch.setenv("HISTOGATE_SEND_TO", "A@127.0.0.1:1, B@[::1]:2")
    settings = load("dicom_port = 1\nhttp_port = 1\nthreads = 1", http_port=3)
    assert settings.threads == 1
    assert settings.dicom_port == 2
    assert settings.http_port == 3
    assert len(settings.archives) == 2


def test_paths_are_relative_to_the_file_as_notepad_saves_it(load, tmp_path):
    settings = load('data_dir = "data"\r\n[[rules]]\r\nname = "a"\r\nmodel = "m"\r\n', "utf-8-sig")
    assert settings.data_dir == tmp_path / "data"
    assert settings.rules[0].model == tmp_path / "m"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("dicom_prot = 1", "dicom_prot is not a setting. Did you mean dicom_port"),
        (
            '[[rules]]\nname = "a"\nmatch.bodypart = "x"',
            "rules.1.match.bodypart is not a setting. Did you mean body_part",
        ),
        ('[[rules]]\nname = "a"\nmatch.header.Manufactuer = "x"', "'Manufactuer' is neither"),
        ('[[rules]]\nname = "a"\ndestinations = ["pacs"]', "'pacs', which is not set up"),
        ('[[rules]]\nname = "a"\ndicom_port = 1', "belongs at the top"),
        ('send_to = ["pacs:104"]', "not AET@HOST:PORT"),
        ('allowed_senders = ["SCANNER"]', "not AET@ADDRESS"),
        ("dicom_port = 70000", "dicom_port"),
        ("dicom_port: 1", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(SettingError, match=words):
        load(text)


def test_a_misspelled_variable_is_named(monkeypatch):
    monkeypatch.setenv("HISTOGATE_DATABSE_URL", "x")
    with pytest.raises(SettingError, match=r"HISTOGATE_DATABSE_URL is not a setting\. Did you mean database_url"):
        load_settings()


@pytest.mark.parametrize(
    ("text", "words"), [('dicom_host = "192.0.2.1"', "allowed_senders"), ('http_host = "192.0.2.1"', "certificate")]
)
def test_leaving_loopback_needs_a_guard(load, text, words):
    with pytest.raises(SettingError, match=words):
        check_exposure(load(text), ["listener", "console"])
    check_exposure(
        load(text, allowed_senders=["A@192.0.2.7"], behind_tls_proxy=True, public_url="https://example.org"),
        ["listener", "console"],
    )
