"""Histogate from Python: open and analyze slides, train and validate models, and query a service's results.

    import histogate

    result = histogate.analyze("biopsy.svs", tissue="breast")
    print(result.verdict, result.reason)

For research use only. Each name is imported when it is first used, so importing the package is quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from histogate._own_packages import claim_own_packages

claim_own_packages()

_NAMES_BY_MODULE = {
    "histogate._analysis": ("Result", "analyze", "load_model"),
    "histogate._client": ("Client",),
    "histogate._patches": ("Patches",),
    "histogate._slides": ("Slide", "open_slide"),
    "histogate._training": ("train", "validate"),
    "pipeline.analysis": ("Model",),
    "pipeline.errors": ("HistogateError",),
    "pipeline.findings": ("Verdict",),
    "worker.results.record": ("Record", "RegionRecord", "ServiceRecord"),
}

__all__ = [
    "Client",
    "HistogateError",
    "Model",
    "Patches",
    "Record",
    "RegionRecord",
    "Result",
    "ServiceRecord",
    "Slide",
    "Verdict",
    "analyze",
    "load_model",
    "open_slide",
    "train",
    "validate",
]

if TYPE_CHECKING:
    from histogate._analysis import Result, analyze, load_model
    from histogate._client import Client
    from histogate._patches import Patches
    from histogate._slides import Slide, open_slide
    from histogate._training import train, validate
    from pipeline.analysis import Model
    from pipeline.errors import HistogateError
    from pipeline.findings import Verdict
    from worker.results.record import Record, RegionRecord, ServiceRecord
else:

    def __getattr__(name: str) -> object:
        for module, names in _NAMES_BY_MODULE.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'histogate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
