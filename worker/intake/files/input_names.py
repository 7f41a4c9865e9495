"""The names by which a user knows the files and folders that they gave."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

# DICOM allows a container identifier 64, and some room is kept for a number.
MAX_NAME_BYTES = 58


def distinct_names(paths: Sequence[Path]) -> list[str]:
    """Each one's own name without its suffix, and only as much more of its path as tells it from the others.

    The names serve as folder names, also where case does not count, and as DICOM identifiers.
    """
    namesakes = defaultdict(list)
    for index, path in enumerate(paths):
        namesakes[_stem(path).casefold()].append(index)
    wanted: dict[int, str] = {}
    for indices in namesakes.values():
        wanted.update(zip(indices, _told_apart([paths[index].absolute() for index in indices]), strict=True))
    names: dict[str, str] = {}
    for index in range(len(paths)):
        name = plain = _plain(wanted[index])
        number = 1
        while name.casefold() in names:
            name = f"{plain}-{(number := number + 1)}"
        names[name.casefold()] = name
    return list(names.values())


def _told_apart(paths: list[Path]) -> list[str]:
    folders = [path.parent.parts for path in paths]
    depth = max(map(len, folders))
    differing = [at for at in range(depth) if len({parts[at : at + 1] for parts in folders}) > 1]
    shares_folder = len(set(folders)) < len(set(paths))
    return [
        "-".join([*(parts[at] for at in differing if at < len(parts)), path.name if shares_folder else _stem(path)])
        for path, parts in zip(paths, folders, strict=True)
    ]


def _stem(path: Path) -> str:
    # Folders are often named by a UID or a date, whose last part is no suffix.
    has_suffix = not (path.is_dir() or path.suffix[1:].isdigit())
    stem = path.stem if has_suffix else path.name
    return stem[:-4] if stem.lower().endswith(".ome") else stem


def _plain(name: str) -> str:
    printable = "".join(letter if letter.isprintable() and letter not in "\\/" else "_" for letter in name)
    return printable.encode()[:MAX_NAME_BYTES].decode(errors="ignore").strip(". ") or "image"
