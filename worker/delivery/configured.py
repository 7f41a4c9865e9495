"""The destination that the settings describe under a name."""

from typing import Any

from worker.config.sections import WEBHOOK
from worker.config.settings import SettingError, Settings
from worker.delivery.archives import DimseDestination, WebDestination
from worker.delivery.clients import dimse_client, web_client
from worker.delivery.destination import Destination
from worker.delivery.webhook import WebhookDestination


def open_destination(settings: Settings, name: str) -> Destination[Any]:
    if name == WEBHOOK and settings.webhook:
        return WebhookDestination(settings.webhook, settings.network_timeout_s)
    for archive in settings.archives:
        if archive.name == name and archive.is_web:
            return WebDestination(web_client(settings, archive))
        if archive.name == name:
            return DimseDestination(dimse_client(settings, archive), archive.commitment)
    raise SettingError(f"The settings have no destination {name}.")
