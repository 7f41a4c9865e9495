"""The client for a destination, as the settings describe it."""

from functools import cache
from pathlib import Path

from pydantic import ValidationError

from dicom_io.network.dimse.sender import Client
from dicom_io.network.peers import Peer
from dicom_io.network.web.client import WebClient
from dicom_io.network.web.http import Http
from dicom_io.network.web.sign_in import ClientCredentials, SignIn, basic, bearer
from worker.config.sections import Destination, OAuth
from worker.config.settings import SettingError, Settings


def client_for(settings: Settings, destination: Destination) -> Client | WebClient:
    return web_client(settings, destination) if destination.is_web else dimse_client(settings, destination)


def web_client(settings: Settings, destination: Destination) -> WebClient:
    timeout_s = settings.network_timeout_s
    return WebClient(destination.address, _sign_in(destination, timeout_s), timeout_s, destination.authority)


def _sign_in(destination: Destination, timeout_s: float) -> SignIn | None:
    if destination.oauth:
        return _client_credentials(destination.oauth, timeout_s, destination.authority)
    if destination.user and destination.password is not None:
        return basic(destination.user, destination.password)
    return bearer(destination.token) if destination.token else None


@cache
def _client_credentials(oauth: OAuth, timeout_s: float, authority: Path | None) -> ClientCredentials:
    """One for each process, so that its token serves many deliveries."""
    http = Http("The OAuth server", timeout_s, authority)
    return ClientCredentials(http, oauth.token_url, oauth.client_id, oauth.client_secret, oauth.scope)


def dimse_client(settings: Settings, destination: Destination) -> Client:
    tls = settings.dicom_tls.context(server=False) if destination.tls and settings.dicom_tls else None
    return Client(Peer.parse(destination.address), settings.ae_title, settings.network_timeout_s, tls)


def named_destination(settings: Settings, address: str, *, tls: bool = False, token: str | None = None) -> Destination:
    """A destination from the settings by its name, or else the address itself."""
    if known := next((archive for archive in settings.archives if archive.name == address), None):
        return known
    if tls and not settings.dicom_tls:
        raise SettingError("--tls needs the [dicom_tls] table in the settings.")
    try:
        return Destination(name="command line", address=address, tls=tls, token=token)
    except ValidationError as error:
        raise SettingError(error.errors()[0]["msg"].removeprefix("Value error, ") + ".") from None
