"""The delivery task: claims a delivery, hands it to its destination, and records the outcome."""

from functools import partial

from dicom_io.network.errors import RefusedError
from worker.context import Context
from worker.delivery.configured import open_destination
from worker.delivery.destination import Commitments, Outcome
from worker.lifecycle import deliveries
from worker.logs import describe_error
from worker.periodic import Periodic
from worker.storage.rows import Delivery

COMMITMENT_WAIT_S = 600


class DeliveryTask:
    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name = context, name

    def run(self, delivery_id: int) -> list[str]:
        """Returns the cause if the attempt failed, once it is recorded."""
        settings, database = self.context.settings, self.context.database
        with database.write() as connection:
            delivery = deliveries.claim_delivery(connection, delivery_id, self.name, settings.lease_s)
        if delivery is None:
            return []
        try:
            with Periodic(settings.lease_s / 4, partial(self._renew, delivery), "Cannot renew the delivery's lease."):
                outcome = self._send(delivery)
        except Exception as error:
            cause, refused = describe_error(error), isinstance(error, RefusedError)
            with database.write() as connection:
                deliveries.retry_delivery(connection, settings, delivery, cause, refused=refused)
            return [f"Delivery {delivery.id}: {cause}"]
        with database.write() as connection:
            if outcome == Outcome.DELIVERED:
                deliveries.mark_delivered(connection, delivery)
            else:
                deliveries.await_commitment(connection, delivery, COMMITMENT_WAIT_S)
        return []

    def _renew(self, delivery: Delivery) -> None:
        with self.context.database.write() as connection:
            deliveries.renew_delivery(connection, delivery, self.context.settings.lease_s)

    def _expect_commitment(self, delivery: Delivery, transaction_uid: str) -> None:
        with self.context.database.write() as connection:
            deliveries.note_transaction(connection, delivery, self.context.settings.lease_s, transaction_uid)

    def _send(self, delivery: Delivery) -> Outcome:
        destination = open_destination(self.context.settings, delivery.destination)
        commitments = Commitments(
            expect=partial(self._expect_commitment, delivery),
            record=partial(deliveries.record_commitment, self.context),
        )
        return destination.send(destination.render(self.context, delivery.result_id, delivery.artifact), commitments)
