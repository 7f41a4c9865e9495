"""The encoder that a lab trains with in place of ours: an imported one, or a graph that its settings describe."""

import logging
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import ModelError
from pipeline.model.card import CARD_FILE, Card, CustomInput
from pipeline.model.encoder_files import ENCODER_FILE, encoder_files, read_encoder_card
from worker.config.sections import CustomEncoder

log = logging.getLogger(__name__)

MAX_SCALE_RATIO = 1.25


@dataclass(frozen=True)
class OwnEncoder:
    graph: Path
    patch_px: int
    mpp: float | None
    # None for an imported graph, which does its own preprocessing.
    custom_input: CustomInput | None = None
    imported_sha256: str | None = None

    def check_trained(self, bundle: Path, card: Card) -> None:
        if self.imported_sha256 and read_encoder_card(bundle).sha256 != self.imported_sha256:
            (bundle / CARD_FILE).unlink()
            raise ModelError(f"The encoder in {self.graph.parent} was replaced during training. Train again.")
        if self.mpp and max(card.mpp / self.mpp, self.mpp / card.mpp) > MAX_SCALE_RATIO:
            log.warning(
                "The encoder was made for %g µm/px, but the images' scale or size made training use %g µm/px.",
                self.mpp,
                card.mpp,
            )


def own_encoder(imported: Path | None, described: CustomEncoder | None) -> OwnEncoder | None:
    if imported:
        card = read_encoder_card(imported)
        own = card.preprocessing
        return OwnEncoder(imported / ENCODER_FILE, own.patch_px, own.mpp, imported_sha256=card.sha256)
    if described is None:
        return None
    _refuse_scattered(described.path)
    custom_input = CustomInput(layout=described.layout, mean=described.mean, std=described.std)
    return OwnEncoder(described.path, described.input_px, described.mpp, custom_input)


def _refuse_scattered(graph: Path) -> None:
    """A graph with weights in other files would train, and leave a bundle that cannot run."""
    import onnx

    if not graph.is_file():
        raise ModelError(f"The encoder {graph} does not exist.")
    try:
        weights = onnx.load(graph, "protobuf", load_external_data=False).graph.initializer
    except Exception as error:  # Protobuf's errors have no types here.
        raise ModelError(f"{graph} is not an ONNX graph.") from error
    locations = {entry.value for tensor in weights for entry in tensor.external_data if entry.key == "location"}
    if elsewhere := locations - encoder_files(graph).keys():
        raise ModelError(
            f"{graph} keeps weights in {min(elsewhere)}, which a bundle would lack. Save it as one file, "
            "or as encoder.onnx with its weights in encoder.onnx.data."
        )
