"""From a timm or transformers model to the folder of a checked ONNX encoder."""

import dataclasses
import gc
import logging
import pickle
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pipeline.arrays import Pixels
from pipeline.encoders.importing.check import check_features, check_graph
from pipeline.encoders.importing.destination import check_destination, staged
from pipeline.encoders.importing.libraries import prepare_libraries
from pipeline.encoders.importing.network import Network
from pipeline.encoders.importing.published import Published
from pipeline.encoders.importing.recognition import LIKE_ADVICE, published_named, recognize
from pipeline.encoders.importing.source import CONFIG_FILE, Source, find_source
from pipeline.errors import HistogateError, ModelError
from pipeline.model.encoder_files import ENCODER_CARD_FILE, ENCODER_FILE, EncoderCard, Pooling, encoder_sha256
from pipeline.slides.pixels import resample

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Overrides:
    """What the user states in place of the model's own settings."""

    mpp: float | None = None
    patch_px: int | None = None
    pooling: Pooling | None = None


def import_encoder(
    name: str, out: Path, pictures: Sequence[Pixels], overrides: Overrides, *, like: str | None, replace: bool
) -> EncoderCard:
    """The graph is traced on two of the pictures, and checked on all, of which there should be more than three."""
    check_destination(out, replace=replace)
    stated = published_named(like) if like else None
    prepare_libraries()
    from pipeline.encoders.importing.export import PatchEncoder

    source = find_source(name)
    with _explained(f"Cannot load {source.name}"):
        published = recognize(source, stated)
        network = load_network(source, published)
        changes = {key: given for key, given in dataclasses.asdict(overrides).items() if given}
        preprocessing = network.preprocessing.model_copy(update=changes)
        encoder = PatchEncoder(dataclasses.replace(network, preprocessing=preprocessing))
        patches = np.stack([resample(picture, preprocessing.patch_px, preprocessing.patch_px) for picture in pictures])
        expected = encoder.encode(patches)
    check_features(expected)
    with staged(out, replace=replace) as folder, _explained(f"Cannot export {source.name}"):
        log.info("Exporting and checking the encoder. A large one takes some minutes.")
        encoder.write_graph(folder / ENCODER_FILE, patches[:2])
        # ONNX Runtime is about to load the same weights again.
        del network, encoder
        gc.collect()
        card = EncoderCard(
            source=source.name,
            revision=source.revision,
            published_as=published.name if published else None,
            preprocessing=preprocessing,
            feature_count=expected.shape[1],
            relative_error=check_graph(folder / ENCODER_FILE, patches, expected),
            sha256=encoder_sha256(folder / ENCODER_FILE),
        )
        (folder / ENCODER_CARD_FILE).write_text(card.model_dump_json(indent=2) + "\n", "utf-8")
    return card


def load_network(source: Source, published: Published | None) -> Network:
    config = source.settings()
    if "architecture" in config or (published and published.timm_arguments is not None):
        from pipeline.encoders.importing.from_timm import load_timm

        return load_timm(source, published)
    if "model_type" in config:
        from pipeline.encoders.importing.from_transformers import load_transformers

        return load_transformers(source, published)
    advice = "" if published else f" {LIKE_ADVICE}"
    raise ModelError(f"{source.name} has no {CONFIG_FILE} of a timm or transformers model.{advice}")


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except HistogateError:
        raise
    except Exception as error:  # These libraries raise errors of every kind.
        cause = error.__cause__ or error
        # PyTorch's own message advises loading the file unsafely.
        if isinstance(cause, pickle.UnpicklingError):
            raise ModelError(f"{failure}: its weights are damaged, or hold code, which is never run.") from error
        raise ModelError(f"{failure}: {textwrap.shorten(str(cause), 400) or type(cause).__name__}") from error
