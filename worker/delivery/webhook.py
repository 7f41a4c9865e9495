"""The webhook as a destination: a signed notice of each result, without patient data."""

import hmac
import time
from dataclasses import dataclass, replace
from http import HTTPStatus

from dicom_io.network.deadline import Deadline
from dicom_io.network.errors import PeerError
from dicom_io.network.web.http import Http
from worker.config.sections import Webhook
from worker.context import Context
from worker.delivery.destination import Commitments, Outcome
from worker.lifecycle.scans import load_result
from worker.results.formats import webhook_notice
from worker.results.queries import load_record
from worker.storage.reasons import DeliveryReason

MAX_TIMEOUT_S = 30
GATEWAY_ERRORS = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


@dataclass(frozen=True)
class WebhookDestination:
    webhook: Webhook
    network_timeout_s: float

    def render(self, context: Context, result_id: int, artifact: str) -> bytes:
        with context.database.read() as connection:
            result = load_result(connection, result_id)
            record = load_record(connection, result.slide_id)
        if record.result_id != result_id:
            raise PeerError(DeliveryReason.SUPERSEDED)
        # The record's reason may also tell of a later analysis.
        return webhook_notice(replace(record, reason=result.reason))

    def send(self, message: bytes, commitments: Commitments) -> Outcome:
        timestamp = str(int(time.time()))
        signature = hmac.new(self.webhook.secret.encode(), f"{timestamp}.".encode() + message, "sha256").hexdigest()
        headers = {
            "Content-Type": "application/json",
            "Histogate-Timestamp": timestamp,
            "Histogate-Signature": f"sha256={signature}",
        }
        if not 200 <= (status := self._ask("POST", message, headers)) < 300:
            raise PeerError(f"The webhook answered with HTTP {status}.")
        return Outcome.DELIVERED

    def check(self) -> str:
        """A sound receiver may refuse anything but a signed POST, so most answers prove only that it is there."""
        status = self._ask("OPTIONS")
        if 300 <= status < 400:
            raise PeerError(f"The webhook redirects (HTTP {status}), and notices do not follow. Set its final URL.")
        if status in GATEWAY_ERRORS:
            raise PeerError(f"The webhook answered with HTTP {status}. Check that it is running.")
        doubt = " Its path may be wrong." if status == HTTPStatus.NOT_FOUND else ""
        return f"It answers OPTIONS with HTTP {status}.{doubt} Only a real notice can test the secret."

    def _ask(self, method: str, body: bytes | None = None, headers: dict[str, str] | None = None) -> int:
        """The status says all, so the answer's body is not read."""
        limit_s = min(self.network_timeout_s, MAX_TIMEOUT_S)
        http = Http("The webhook", limit_s, self.webhook.authority)
        with http.request(method, self.webhook.url, Deadline(limit_s), data=body, headers=headers) as reply:
            return reply.status_code
