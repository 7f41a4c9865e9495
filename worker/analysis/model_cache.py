"""The models that one process has loaded, within a memory budget."""

import threading
from pathlib import Path

from cachetools import LRUCache

from pipeline.analysis import Model, NoModel
from pipeline.encoders.runtime import Runtime, usable_cores
from pipeline.model.card import CARD_FILE, STARTER, read_card
from worker.config.model_choice import ModelChoice
from worker.config.settings import Settings


def runtime_of(settings: Settings) -> Runtime:
    return Runtime(settings.device, settings.threads or usable_cores(), settings.weights_dir, settings.precision)


class Models:
    def __init__(self, settings: Settings) -> None:
        self.runtime = runtime_of(settings)
        self._lock = threading.Lock()
        budget_bytes = settings.model_memory_mb * 2**20
        # A model that is larger than the budget is kept all the same, alone.
        self.loaded: LRUCache[tuple[Path | None, float], Model] = LRUCache(
            budget_bytes, getsizeof=lambda model: min(model.size_bytes, budget_bytes)
        )

    def get(self, folder: Path | None) -> Model:
        """The one used longest ago makes room. A bundle that was trained again is loaded again."""
        card = (folder or STARTER) / CARD_FILE
        key = (folder, card.stat().st_mtime if card.exists() else 0)
        with self._lock:
            if key not in self.loaded:
                self.loaded[key] = Model(folder, self.runtime)
            return self.loaded[key]

    def suited(self, choice: ModelChoice, loaded: Model | None = None) -> Model | NoModel:
        """`loaded` takes the place of the chosen folder. A model that does not suit the image is never loaded."""
        if refusal := choice.refusal(loaded.card if loaded else read_card(choice.folder)):
            return NoModel(self.runtime.threads, refusal)
        return loaded or self.get(choice.folder)
