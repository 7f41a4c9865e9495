"""The timing of leases and retries."""

from datetime import datetime, timedelta

from worker.config.settings import Settings
from worker.storage.tables import now

MAX_DELAY_S = 300


def after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


def backoff_s(settings: Settings, attempts: int) -> float:
    return float(min(settings.retry_delay_s * 2 ** min(attempts - 1, 30), MAX_DELAY_S))
