"""Changes another library's process-wide setting only while we work, so a program that imports us keeps its own."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ContextDecorator, ExitStack, contextmanager


class Override(ContextDecorator):
    """Threads may nest and overlap it: the first to enter makes the change, and the last to leave undoes it."""

    def __init__(self, change: Callable[[], AbstractContextManager[object]]) -> None:
        self._change, self._undo = change, ExitStack()
        self._users, self._lock = 0, threading.Lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._change())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


def override_attribute(owner: object, name: str, ours: object) -> Override:
    @contextmanager
    def change() -> Iterator[None]:
        theirs = getattr(owner, name)
        setattr(owner, name, ours)
        try:
            yield
        finally:
            setattr(owner, name, theirs)

    return Override(change)
