"""Finds a model's files, in a folder or on the hub. Only settings and weights are fetched, never code."""

import errno
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pipeline.encoders.importing.published import PUBLISHED, plain
from pipeline.errors import ModelError

CONFIG_FILE, PROCESSOR_FILE = "config.json", "preprocessor_config.json"
SAFETENSORS = ["model.safetensors", "model-*.safetensors", "model.safetensors.index.json"]
CHECKPOINTS = ["pytorch_model.bin", "pytorch_model-*.bin", "pytorch_model.bin.index.json"]
REPOSITORIES = [repository for published in PUBLISHED for repository in published.repositories]


@dataclass(frozen=True)
class Source:
    # The hub's name for it, or the folder's.
    name: str
    folder: Path
    revision: str | None = None

    def settings(self, file_name: str = CONFIG_FILE) -> Any:
        """Empty if there is no such file."""
        path = self.folder / file_name
        try:
            settings = json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError as error:
            raise ModelError(f"{path} is damaged: {error}.") from error
        if not isinstance(settings, dict):
            raise ModelError(f"{path} does not describe a model.")
        return settings


def find_source(given: str) -> Source:
    name = re.sub(r"^(hf[-_]hub:|local-dir:|https://huggingface\.co/)", "", given.strip())
    path = Path(name).expanduser().absolute()
    if name and path.is_dir():
        path = path.resolve() if path.name == ".." else path
        # The hub's cache keeps a model in models--OWNER--NAME/snapshots/REVISION.
        if path.parent.name == "snapshots":
            return Source(path.parents[1].name.removeprefix("models--").replace("--", "/"), path, path.name)
        return Source(path.name, path)
    if path.is_file():
        raise ModelError(f"{given} is a file. Give the folder that holds the model's {CONFIG_FILE} and weights.")
    repository = _repository(name.removesuffix("/").removesuffix("/tree/main"))
    if repository is None:
        raise ModelError(f"{given} is neither a folder nor a model's name on the hub, such as owkin/phikon.")
    folder = _download(repository)
    return Source(repository, folder, folder.name)


def _repository(name: str) -> str | None:
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name):
        return next((known for known in REPOSITORIES if known.lower() == name.lower()), name)
    if not re.fullmatch(r"\w[\w.-]*", name):
        return None
    return next((known for known in REPOSITORIES if plain(known.partition("/")[2]) == plain(name)), None) or _of_timm(
        name
    )


def _of_timm(name: str) -> str | None:
    """A name without a tag stands for the architecture's default weights."""
    import timm

    is_known = timm.is_model(name) and ("." not in name or name in timm.list_pretrained())
    return getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None) if is_known else None


def _download(repository: str) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError

    token = "log in with `hf auth login` or set HF_TOKEN"
    try:
        folder = Path(snapshot_download(repository, allow_patterns=[CONFIG_FILE, PROCESSOR_FILE, *SAFETENSORS]))
        if not any(folder.glob("*.safetensors")):
            snapshot_download(repository, revision=folder.name, allow_patterns=CHECKPOINTS)
        return folder
    except GatedRepoError:
        problem = f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then {token}."
    except RepositoryNotFoundError:
        problem = f"There is no folder {repository}, and the hub shows no such model. If it is private, {token}."
    except Exception as error:  # The hub client lets its HTTP library's errors through.
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EACCES, errno.EROFS):
            raise
        problem = f"Cannot download {repository}. Check the name and the connection; if the model is gated, {token}."
    raise ModelError(f"{problem} You can also download the model elsewhere, and give its folder instead of its name.")
