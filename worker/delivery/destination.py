"""What every kind of destination can do."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol, TypeVar

from dicom_io.network.dimse.commitment import Commitment
from worker.context import Context

Message = TypeVar("Message")


class Outcome(Enum):
    DELIVERED = auto()
    AWAITING_COMMITMENT = auto()


@dataclass(frozen=True)
class Commitments:
    """How a destination has a confirmation recorded that may come after `send`, and to another process."""

    expect: Callable[[str], None]
    record: Callable[[Commitment], None]


class Destination(Protocol[Message]):
    """Each method raises `RefusedError` if trying again cannot help, and `PeerError` if it may."""

    def render(self, context: Context, result_id: int, artifact: str) -> Message:
        """Reads what is to be sent. It changes nothing."""

    def send(self, message: Message, commitments: Commitments) -> Outcome:
        """Ends within the destination's time limit, counted from the last piece that it could send."""

    def check(self) -> str:
        """Says what it found, and leaves nothing at the destination."""
