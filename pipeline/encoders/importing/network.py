"""A PyTorch model with its weights, whichever library it comes from."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from pipeline.errors import ModelError
from pipeline.model.encoder_files import Preprocessing

# PyTorch's types are not checked, because it is optional.
Tensor = Any


@dataclass(frozen=True)
class Network:
    module: Any
    preprocessing: Preprocessing
    # From normalized pixels to the model's own vector for each patch.
    pooled: Callable[[Tensor], Tensor]
    # From normalized pixels to the class token and the patch tokens, without registers. None if it has no class token.
    tokens: Callable[[Tensor], tuple[Tensor, Tensor]] | None


def refuse_unmatched(name: str, advice: str, **keys_by_fault: Iterable[str]) -> None:
    """A missing weight would stay random, and an unexpected one means that this is another architecture."""
    faults = {fault: sorted(keys) for fault, keys in keys_by_fault.items()}
    problems = [f"{len(keys)} {fault}, such as {keys[0]}" for fault, keys in faults.items() if keys]
    if problems:
        raise ModelError(f"The weights of {name} do not fit its architecture: {'; '.join(problems)}. {advice}".strip())
