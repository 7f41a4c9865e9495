"""Tells which model's way of measuring made the features that the service holds. It opens no encoder."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import get_args

from pipeline.features.encoder_choice import feature_source
from pipeline.features.stored import feature_key
from pipeline.model.bundle import Bundle, load_bundle
from pipeline.model.card import SHIPPED_MODELS, FeatureSource, Precision
from worker.config.settings import Settings
from worker.local.held.slides import HeldSlide


@dataclass(frozen=True)
class Method:
    bundle: Bundle
    source: FeatureSource

    @property
    def key(self) -> str:
        return feature_key(self.bundle.card.recipe, self.source, self.bundle.heads.relevance)


def methods_of(bundle: Bundle) -> list[Method]:
    """A worker may have run its encoder in any precision."""
    recipe = bundle.card.recipe
    return [Method(bundle, feature_source(recipe, bundle.encoder_sha256, own)) for own in get_args(Precision)]


def configured_bundles(settings: Settings) -> list[Bundle]:
    """Those that give results, the rules' first."""
    folders = [*(rule.model for rule in settings.rules), settings.model]
    return [load_bundle(folder) for folder in dict.fromkeys(filter(None, folders))]


def shipped_bundles() -> list[Bundle]:
    return list(map(load_bundle, SHIPPED_MODELS.values()))


def commonest_method(bundles: Iterable[Bundle], slides: Sequence[HeldSlide]) -> Method | None:
    """Among equals, the first bundle's."""
    counts = Counter(slide.feature_key for slide in slides)
    used = (method for bundle in bundles for method in methods_of(bundle) if counts[method.key])
    return max(used, key=lambda method: counts[method.key], default=None)
