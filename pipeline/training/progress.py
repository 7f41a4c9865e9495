"""How long work tells its caller about progress."""

from collections.abc import Iterable
from typing import Protocol, TypeVar

Item = TypeVar("Item")


class Track(Protocol):
    def __call__(self, items: Iterable[Item], total: int, description: str) -> Iterable[Item]: ...


def silently(items: Iterable[Item], total: int, description: str) -> Iterable[Item]:
    return items
