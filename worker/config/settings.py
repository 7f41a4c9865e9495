"""Settings: options beat HISTOGATE_* variables, which beat the TOML file."""

import difflib
import os
import re
import tomllib
from itertools import permutations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)
from pydantic_settings import BaseSettings, InitSettingsSource, NoDecode, SettingsConfigDict, SettingsError

from dicom_io.network.peers import AE_TITLE_PATTERN
from pipeline.errors import HistogateError
from pipeline.model.card import model_folder
from pipeline.model.shipped_models import shipped_model_for
from worker.config import sections
from worker.config.diagnosis_terms import DiagnosisTerms
from worker.config.sections import (
    Address,
    CustomEncoder,
    Destination,
    Folder,
    FolderPath,
    LocalPath,
    ModelPath,
    Pattern,
    Rule,
    SenderEntry,
    Tissue,
    Tls,
    Url,
    Webhook,
)

OPEN_CASE_DAYS = 60
PREFIX = "HISTOGATE_"
OTHER_VARIABLES = {"CONFIG", "TEST_DATA"}


def _split_commas(entries: object) -> object:
    if not isinstance(entries, str):
        return entries
    # A JSON list works too, as for every other list setting.
    return [entry.strip(' "') for entry in entries.strip().strip("[]").split(",") if entry.strip()]


CommaList = BeforeValidator(_split_commas)
Port = Annotated[int, Field(ge=1, le=65535)]


class SettingError(HistogateError):
    """A setting is misspelled, or has a value that cannot work."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_nested_delimiter="__", env_ignore_empty=True, extra="forbid", frozen=True
    )

    data_dir: LocalPath = Path("~/.local/share/histogate")
    database_url: str | None = Field(None, pattern=r"^(sqlite|postgres(ql)?(\+psycopg)?)://", repr=False)
    broker_url: str | None = Field(None, pattern=r"^rediss?://", repr=False)
    min_free_gb: NonNegativeFloat = 1
    retention_days: NonNegativeFloat = 14
    open_case_days: NonNegativeFloat | None = None
    features_gb: NonNegativeFloat = 50

    ae_title: str = Field("HISTOGATE", pattern=f"^{AE_TITLE_PATTERN}$")
    dicom_host: str = "127.0.0.1"
    dicom_port: Port = 11112
    allowed_senders: Annotated[list[SenderEntry], NoDecode, CommaList] = []
    dicom_tls: Tls | None = None
    network_timeout_s: PositiveFloat = 300
    quiet_period_s: PositiveFloat = 120

    watch: Annotated[list[FolderPath], NoDecode, CommaList] = []
    pattern: Pattern | None = None
    folders: list[Folder] = []

    model: ModelPath | None = None
    tissue: Tissue | None = None
    weights_dir: LocalPath | None = None
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "float32", "float16", "int8"] = "auto"
    threads: PositiveInt | None = None
    model_memory_mb: PositiveInt = 2048
    encoder: CustomEncoder | None = None
    rules: list[Rule] = []
    diagnosis_terms: DiagnosisTerms = DiagnosisTerms()

    max_attempts: PositiveInt = 4
    lease_s: PositiveFloat = 30
    stall_timeout_s: PositiveFloat = 600
    job_memory_gb: PositiveFloat = 12
    retry_delay_s: PositiveFloat = 2

    send_to: Annotated[list[Address], NoDecode, CommaList] = Field([], repr=False)
    destinations: list[Destination] = []
    webhook: Webhook | None = None

    http_host: str = "127.0.0.1"
    http_port: Port = 8080
    http_tls: Tls | None = None
    behind_tls_proxy: bool = False
    public_url: Url | None = None
    viewer_url: Url | None = None

    @property
    def archives(self) -> list[Destination]:
        named = [
            Destination(name=sections.without_password(re.sub(r"[^\w.@: -]+", "-", address))[:100], address=address)
            for address in self.send_to
        ]
        return [*named, *self.destinations]

    @property
    def destination_names(self) -> list[str]:
        return [archive.name for archive in self.archives] + ([sections.WEBHOOK] if self.webhook else [])

    @property
    def watched_folders(self) -> list[Folder]:
        tabled = {folder.path for folder in self.folders}
        plain = [Folder(path=path) for path in dict.fromkeys(self.watch) if path not in tabled]
        return [
            folder.model_copy(update={"pattern": folder.pattern or self.pattern}) for folder in [*plain, *self.folders]
        ]

    @property
    def default_model(self) -> Path | None:
        """For images that state no tissue. None stands for the starter model."""
        return self.model or shipped_model_for(self.tissue)

    @property
    def model_folders(self) -> list[Path | None]:
        """None stands for the starter model."""
        of_rules = (folder for rule in self.rules for folder in (rule.model, rule.shadow_model) if folder)
        return list(dict.fromkeys([self.default_model, *of_rules]))

    @property
    def open_case_limit_days(self) -> float:
        """A lab that keeps no pixels at all has to ask for those of open cases."""
        by_default = OPEN_CASE_DAYS if self.retention_days else 0
        return by_default if self.open_case_days is None else self.open_case_days

    @property
    def console_url(self) -> str:
        host = {"0.0.0.0": "127.0.0.1", "::": "[::1]", "::1": "[::1]"}.get(self.http_host, self.http_host)
        return (self.public_url or f"{'https' if self.http_tls else 'http'}://{host}:{self.http_port}").rstrip("/")

    @model_validator(mode="after")
    def _settings_agree(self) -> Self:
        names = self.destination_names
        if len(set(names)) < len(names):
            raise ValueError("two destinations have the same name")
        for rule in self.rules:
            if unknown := set(rule.destinations or ()) - {archive.name for archive in self.archives}:
                raise ValueError(f"rule {rule.name!r} names the destination {min(unknown)!r}, which is not set up")
        if not self.dicom_tls and any(destination.tls for destination in self.destinations):
            raise ValueError("a destination with `tls = true` needs the [dicom_tls] table")
        if (self.device, self.precision) == ("cuda", "int8"):
            raise ValueError("precision int8 runs only on the CPU, and the device is set to cuda")
        return self

    @model_validator(mode="after")
    def _folders_are_apart(self) -> Self:
        for one, other in permutations(self.watched_folders, 2):
            if one.path.is_relative_to(other.path):
                raise ValueError(f"the watched folder {one.name!r} lies within {other.name!r}")
            if one.name == other.name:
                raise ValueError(f"two watched folders are called {one.name!r}. Give each a name in [[folders]]")
        for folder in self.watched_folders:
            if Path(os.path.normpath(self.data_dir)).is_relative_to(folder.path):
                raise ValueError(f"the watched folder {folder.name!r} holds the spool. Choose another data_dir")
        return self


def load_settings(config: Path | None = None, **options: Any) -> Settings:
    for variable in os.environ:
        name = variable.upper().removeprefix(PREFIX).partition("__")[0]
        if (
            variable.upper().startswith(PREFIX)
            and name not in OTHER_VARIABLES
            and name.lower() not in Settings.model_fields
        ):
            raise SettingError(f"{variable} is not a setting.{_suggestion(name.lower())}")
    from_file = _read_file(config) if config else {}

    class Layered(Settings):
        @classmethod
        def settings_customise_sources(cls, settings_cls: Any, init_settings: Any, env_settings: Any, **_: Any) -> Any:  # type: ignore[override]
            return init_settings, env_settings, InitSettingsSource(settings_cls, from_file)

    try:
        return Layered(**{name: option for name, option in options.items() if option not in (None, [])})
    except ValidationError as error:
        raise SettingError(
            "\n".join(
                _explain(problem) for problem in error.errors() if problem["type"] != "default_factory_not_called"
            )
        ) from None
    except SettingsError as error:
        raise SettingError(
            f"A {PREFIX} variable that holds a table or a list of tables must be JSON: {error}."
        ) from None


def _read_file(config: Path) -> dict[str, Any]:
    try:
        return _anchor_paths(tomllib.loads(config.read_text("utf-8-sig")), config.parent)  # type: ignore[no-any-return]
    except OSError as error:
        raise SettingError(f"Cannot read the settings file {config}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingError(f"{config} is not UTF-8 text. Save it with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingError(f"{config} is not valid TOML: {error}.") from None


PATH_SETTINGS = {"data_dir", "watch", "weights_dir", "path", "certificate", "private_key", "authority"}


def _anchor_paths(entry: Any, folder: Path, name: str = "") -> Any:
    """A path in the file is relative to the file, so every command finds the same data."""
    if isinstance(entry, dict):
        return {key: _anchor_paths(inner, folder, key) for key, inner in entry.items()}
    if isinstance(entry, list):
        return [_anchor_paths(inner, folder, name) for inner in entry]
    if name in ("model", "shadow_model") and isinstance(entry, str):
        return model_folder(entry, folder)
    return folder / Path(entry).expanduser() if name in PATH_SETTINGS and isinstance(entry, str) else entry


def _explain(problem: Any) -> str:
    name = ".".join(str(part + 1 if isinstance(part, int) else part) for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"{name} is not a setting.{_suggestion(str(problem['loc'][-1]))}"
    return f"Setting {name or 'error'}: {problem['msg'].removeprefix('Value error, ')}."


def _suggestion(name: str) -> str:
    known = {
        *Settings.model_fields,
        *(key for table in sections.Section.__subclasses__() for key in table.model_fields),
    }
    if name in Settings.model_fields:
        return " It belongs at the top of the file, above the first [table]."
    close = difflib.get_close_matches(name.lower(), known - {name}, n=1)
    return f" Did you mean {close[0]}?" if close else ""
