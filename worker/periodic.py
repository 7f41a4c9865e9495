"""Work that repeats in the background."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

log = logging.getLogger(__name__)


@dataclass
class Periodic:
    """Calls a function from a thread of its own while the `with` block runs. An error does not stop it."""

    interval_s: float
    action: Callable[[], object]
    failure: str
    at_once: bool = False

    def __enter__(self) -> Self:
        self._stopped, self._woken = False, threading.Event()
        if self.at_once:
            self._woken.set()
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._woken.set()

    def wake(self) -> None:
        self._woken.set()

    def _run(self) -> None:
        is_failing = False
        while True:
            self._woken.wait(self.interval_s)
            self._woken.clear()
            if self._stopped:
                return
            try:
                self.action()
                is_failing = False
            except Exception:
                if not is_failing:
                    log.exception(self.failure)
                is_failing = True
