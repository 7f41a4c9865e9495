"""The nested tables of the settings file."""

import os
import re
import ssl
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PositiveFloat, field_validator, model_validator

from dicom_io.network.peers import AllowedSender, Peer
from pipeline.errors import HistogateError
from pipeline.model.card import model_folder
from worker.config.name_pattern import NamePattern


def _checked_peer(address: str) -> str:
    try:
        return str(Peer.parse(address))
    except ValueError as error:
        # It may be a URL that lacks its scheme.
        raise ValueError(str(error).replace(repr(address), repr(re.sub(r":.*@", ":…@", address)))) from None


def without_password(name: str) -> str:
    """For a destination that is named after its URL, such as `https:-user:password@host-dicom-web`."""
    return re.sub(r"^(https?:-[^:]*):.*@", r"\1@", name)


def _checked_sender(entry: str) -> str:
    AllowedSender.parse(entry)
    return entry


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[\w.@: -]{1,100}", name):
        raise ValueError("a name has 1 to 100 letters, digits, spaces and the signs _ . @ : -")
    return without_password(name)


def _checked_url(url: str) -> str:
    if re.match("https?://", url) and re.search(r"\s", url):
        raise ValueError("a URL cannot hold a space. Write it as %20, in a password too")
    if not re.fullmatch(r"https?://[^\s/]+\S*", url):
        raise ValueError("it must start with http:// or https://")
    return url


def _checked_address(address: str) -> str:
    return _checked_url(address).rstrip("/") if "://" in address else _checked_peer(address)


def _printable(words: str) -> str:
    if "\\" in words or not words.isprintable():
        raise ValueError("it cannot hold a backslash or an unprintable character")
    return words.strip()


def _checked_pattern(pattern: str) -> str:
    NamePattern.parse(pattern)
    return pattern


LocalPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
# Tidied as text, because asking a share that is away may hang.
FolderPath = Annotated[LocalPath, AfterValidator(lambda path: Path(os.path.normpath(path)))]
ModelPath = Annotated[Path, AfterValidator(lambda path: model_folder(path, Path.cwd()))]
Tissue = Annotated[str, AfterValidator(lambda name: " ".join(name.split())), Field(pattern=r"\w", max_length=64)]
Url = Annotated[str, AfterValidator(_checked_url)]
Address = Annotated[str, AfterValidator(_checked_address)]
DestinationName = Annotated[str, AfterValidator(without_password)]
SenderEntry = Annotated[str, AfterValidator(_checked_sender)]
Printable = Annotated[str, AfterValidator(_printable)]
Pattern = Annotated[str, AfterValidator(_checked_pattern)]
Output = Literal["report", "heat_map", "summary", "slide"]
WEBHOOK = "webhook"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Tls(Section):
    certificate: LocalPath
    private_key: LocalPath
    # With it, a server requires client certificates that this authority signed.
    authority: LocalPath | None = None

    def context(self, *, server: bool) -> ssl.SSLContext:
        purpose = ssl.Purpose.CLIENT_AUTH if server else ssl.Purpose.SERVER_AUTH
        try:
            context = ssl.create_default_context(purpose, cafile=self.authority)
            context.load_cert_chain(self.certificate, self.private_key)
        except OSError as error:
            raise HistogateError(f"Cannot load the TLS files beside {self.certificate}: {error.strerror}.") from error
        if self.authority:
            context.verify_mode = ssl.CERT_REQUIRED
        return context


class OAuth(Section):
    token_url: Url = Field(repr=False)
    client_id: str = Field(min_length=1)
    client_secret: str = Field(min_length=1, repr=False)
    scope: str | None = None


class Destination(Section):
    name: Annotated[str, AfterValidator(_checked_name)]
    address: Address = Field(repr=False)
    token: str | None = Field(None, repr=False)
    user: str | None = Field(None, pattern="^[^:]+$")
    password: str | None = Field(None, repr=False)
    oauth: OAuth | None = None
    authority: LocalPath | None = None
    tls: bool = False
    commitment: bool = False
    needs_release: bool = False
    only_rescans: bool = False
    verdicts: list[Literal["malignant", "benign", "indeterminate"]] = ["malignant", "benign", "indeterminate"]
    outputs: list[Output] = ["report", "heat_map"]

    @property
    def is_web(self) -> bool:
        return "://" in self.address

    @model_validator(mode="after")
    def _options_fit_the_protocol(self) -> Self:
        if self.name == WEBHOOK:
            raise ValueError(f"the name {WEBHOOK!r} is reserved")
        if self.is_web and (self.commitment or self.tls):
            raise ValueError("`commitment` and `tls` need an AET@HOST:PORT address")
        for key in ("token", "user", "password", "oauth", "authority"):
            if getattr(self, key) and not self.is_web:
                raise ValueError(f"`{key}` needs a DICOMweb address")
        return self

    @model_validator(mode="after")
    def _signs_in_one_way(self) -> Self:
        if (self.user is None) != (self.password is None):
            raise ValueError("`user` and `password` go together")
        if sum(map(bool, [self.token, self.user, self.oauth, re.match(r"https?://[^/]*@", self.address)])) > 1:
            raise ValueError("it takes only one of `token`, `user`, `oauth` and a user in the address")
        return self


class Folder(Section):
    path: FolderPath
    name: str = Field(default_factory=lambda given: given.get("path", Path()).name or "folder", min_length=1)
    pattern: Pattern | None = None
    tissue: Tissue | None = None
    stain: Printable | None = Field(None, max_length=64)
    mpp: float | None = Field(None, ge=0.01, le=100)
    quiet_s: PositiveFloat = 10
    since: date | None = None
    ignore: list[str] = []


class Webhook(Section):
    url: Url = Field(repr=False)
    secret: str = Field(min_length=16, repr=False)
    authority: LocalPath | None = None


class Match(Section):
    """Each value is a pattern with * and ?, compared without regard to letter case."""

    sender: str | None = None
    sop_class: str | None = None
    body_part: str | None = None
    specimen: str | None = None
    stain: str | None = None
    header: dict[str, str] = {}

    @field_validator("header")
    @classmethod
    def _keywords_exist(cls, header: dict[str, str]) -> dict[str, str]:
        if header:
            # Importing pydicom takes longer than `histogate status` does.
            from pydicom.datadict import tag_for_keyword

            for keyword in header:
                if tag_for_keyword(keyword) is None and not re.fullmatch("[0-9A-Fa-f]{8}", keyword):
                    raise ValueError(f"{keyword!r} is neither a DICOM keyword nor a tag of eight hex digits")
        return header


class Rule(Section):
    name: str
    match: Match = Match()
    skip: bool = False
    model: ModelPath | None = None
    shadow_model: ModelPath | None = None
    tissue: Tissue | None = None
    priority: Literal["normal", "urgent"] = "normal"
    destinations: list[DestinationName] | None = None
    outputs: list[Output] = ["report", "heat_map", "summary", "slide"]
    mpp: PositiveFloat | None = None
    true_mpp: float | None = Field(None, ge=0.01, le=100)


class CustomEncoder(Section):
    path: LocalPath
    input_px: int = Field(ge=16, le=1024)
    mpp: PositiveFloat
    layout: Literal["NCHW", "NHWC"] = "NCHW"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.229, 0.224, 0.225)
