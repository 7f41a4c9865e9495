"""Tells which of the published pathology encoders a model is, whatever its folder is called."""

from pipeline.encoders.importing.published import PUBLISHED, Published
from pipeline.encoders.importing.source import PROCESSOR_FILE, Source
from pipeline.errors import ModelError

LIKE_ADVICE = f"If it is one of {', '.join(published.name for published in PUBLISHED)}, say which with --like."


def published_named(name: str) -> Published:
    for published in PUBLISHED:
        if published.is_called(name):
            return published
    raise ModelError(f"--like takes one of {', '.join(published.name for published in PUBLISHED)}, not {name}.")


def recognize(source: Source, like: Published | None = None) -> Published | None:
    """What the files say about themselves counts for more than the name of their folder."""
    config = source.settings()
    architecture = config.get("architecture") or config.get("model_type")
    possible = [own for own in PUBLISHED if architecture in (None, own.architecture, own.stated_architecture)]
    if like:
        if like not in possible:
            raise ModelError(f"{source.name} is a {architecture}, and {like.name} is a {like.architecture}.")
        return like
    timm_settings = config.get("pretrained_cfg") or config
    mean = timm_settings.get("mean") or source.settings(PROCESSOR_FILE).get("image_mean")
    for published in possible:
        if published.has_own_mean and mean == list(published.preprocessing.mean):
            return published
    names = (timm_settings.get("tag"), config.get("_name_or_path"), source.name)
    return next((own for name in names if name for own in possible if own.is_called(str(name))), None)
