"""The relevance filters F1 to F7, trained on Kather's colorectal tiles (De Matos et al., 2019)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.model_selection import StratifiedKFold

from pipeline.analysis import thread_pool
from pipeline.arrays import Floats, Integers, Mask
from pipeline.encoders.runtime import Runtime
from pipeline.errors import TrainingError
from pipeline.features.encoder_choice import open_encoder
from pipeline.model.bundle import load_heads
from pipeline.model.card import SHIPPED, FilterName, Recipe
from pipeline.model.heads import Svm
from pipeline.slides.stills import open_image
from pipeline.training.data.cache import cached_features, file_digest
from pipeline.training.data.published import KATHER_CLASSES, kather_tiles
from pipeline.training.fitting.svm import FOLD_COUNT, Problem
from pipeline.training.progress import Track
from pipeline.training.seed import SEED


def filter_tiles(name: FilterName, class_sizes: Sequence[int], seed: int = SEED) -> tuple[Integers, Mask]:
    """Table I: Fn calls the first n classes relevant, and samples the larger side down to the smaller."""
    relevant_count, random = int(name[1]), np.random.default_rng(seed)
    side_size = min(relevant_count, len(KATHER_CLASSES) - relevant_count) * min(class_sizes)
    chosen, starts = [], np.cumsum([0, *class_sizes])
    for index, size in enumerate(class_sizes):
        classes_on_side = relevant_count if index < relevant_count else len(KATHER_CLASSES) - relevant_count
        chosen.append(starts[index] + random.permutation(size)[: side_size // classes_on_side])
    tiles = np.concatenate(chosen)
    return tiles, tiles < starts[relevant_count]


def fit_filter(features: Floats, is_relevant: Mask, components: int | None) -> Svm:
    """The search splits by tile, as the paper does: nearly all empty tiles come from one slide."""
    problem = Problem(features, is_relevant[:, None], np.ones(len(features)), components)
    folds = list(StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=SEED).split(features, is_relevant))
    return problem.fit(problem.search(folds))


def tile_features(paths: Sequence[Path], recipe: Recipe, runtime: Runtime, track: Track) -> Floats:
    encoder = open_encoder(
        recipe.model_copy(update={"encoder": recipe.filter_encoder}),
        replace(runtime, device="cpu") if recipe.filter_encoder == "pftas" else runtime,
    )

    def encode(path: Path) -> Floats:
        key = [recipe.filter_encoder, encoder.precision, file_digest(path)]
        return cached_features(key, lambda: encoder.encode(open_image(path, None).pixels[None]))

    with thread_pool(runtime.threads) as pool:
        return np.concatenate(list(track(pool.map(encode, paths), len(paths), "Reading Kather's tiles")))


def filter_components(recipe: Recipe) -> int | None:
    return recipe.pca if recipe.filter_encoder == "inception" else None


def shipped_filter(recipe: Recipe) -> Path:
    return SHIPPED / f"filter-{recipe.filter}-{recipe.filter_encoder}{filter_components(recipe) or ''}.npz"


def relevance_filter(recipe: Recipe, kather: Path | None, runtime: Runtime, track: Track) -> Svm | None:
    if recipe.filter is None:
        return None
    if kather is None:
        if not shipped_filter(recipe).exists():
            raise TrainingError(
                "Only the presets' filters ship with Histogate. For another, give Kather's tiles with --kather DIR."
            )
        return load_heads(shipped_filter(recipe)).relevance
    classes = kather_tiles(kather)
    tiles, is_relevant = filter_tiles(recipe.filter, list(map(len, classes)))
    paths = [path for paths in classes for path in paths]
    features = tile_features([paths[tile] for tile in tiles], recipe, runtime, track)
    return fit_filter(features, is_relevant, filter_components(recipe))
