"""The delivery task: claims a delivery, hands it to its destination, and records the outcome."""

from functools import partial

from dicom_io.network.errors import RefusedError
from worker.context import Site
from worker.delivery.configured import open_destination
from worker.delivery.destination import Commitments, Outcome
from worker.lifecycle import deliveries
from worker.logs import describe_error
from worker.periodic import Every
from worker.storage.rows import Delivery

COMMITMENT_WAIT_S = 600


class Courier:
    def __init__(self, site: Site, name: str) -> None:
        self.site, self.name = site, name

    def run(self, delivery_id: int) -> None:
        settings, database = self.site.settings, self.site.database
        with database.write() as connection:
            delivery = deliveries.claim_delivery(connection, delivery_id, self.name, settings.lease_s)
        if delivery is None:
            return
        try:
            with Every(settings.lease_s / 4, partial(self._renew, delivery), "Cannot renew the delivery's lease."):
                outcome = self._send(delivery)
        except Exception as error:
            cause, refused = describe_error(error), isinstance(error, RefusedError)
            with database.write() as connection:
                deliveries.retry_delivery(connection, settings, delivery, cause, refused=refused)
            return
        with database.write() as connection:
            if outcome == Outcome.DELIVERED:
                deliveries.mark_delivered(connection, delivery)
            else:
                deliveries.await_commitment(connection, delivery, COMMITMENT_WAIT_S)

    def _renew(self, delivery: Delivery) -> None:
        with self.site.database.write() as connection:
            deliveries.renew_delivery(connection, delivery, self.site.settings.lease_s)

    def _expect_commitment(self, delivery: Delivery, transaction_uid: str) -> None:
        with self.site.database.write() as connection:
            deliveries.note_transaction(connection, delivery, self.site.settings.lease_s, transaction_uid)

    def _send(self, delivery: Delivery) -> Outcome:
        destination = open_destination(self.site.settings, delivery.destination)
        commitments = Commitments(
            expect=partial(self._expect_commitment, delivery), record=partial(deliveries.record_commitment, self.site)
        )
        return destination.send(destination.render(self.site, delivery.result_id, delivery.artifact), commitments)
