"""Our other packages have common names. One of somebody else's must never run in their place."""

import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("pipeline", "dicom_io", "worker", "migrations")
# Each `__init__.py` starts so. Its folder would prove less: pip lets another distribution write over it.
MARK = b'"""Histogate\'s '


def claim_own_packages() -> None:
    """Imports them at once, so that a later change of folder or path cannot bring in another."""
    for name in PACKAGES:
        if place := _foreign_place(name):
            message = (
                f"Histogate needs its own package `{name}`, but Python finds {place} in its place. Rename that, "
                "start from another folder, take it off PYTHONPATH, or give Histogate an environment of its own."
            )
            # The command's own code cannot catch this, because it lies in the package that is being imported.
            is_command = Path(sys.argv[0]).stem in ("histogate", "celery", "-m")
            raise SystemExit(f"Error: {message}") if is_command else ImportError(message, name=name)
    for name in PACKAGES:
        import_module(name)


def _foreign_place(name: str) -> str | None:
    """Finding a top-level module runs none of its code."""
    spec = sys.modules[name].__spec__ if name in sys.modules else find_spec(name)
    if spec is None:
        return "nothing, or a module without a file,"
    if not spec.origin:
        return ", ".join(spec.submodule_search_locations or ())
    file = Path(spec.origin)
    return None if file.is_file() and file.read_bytes().startswith(MARK) else spec.origin
