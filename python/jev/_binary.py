"""Finds the `jev` program that came with this package."""

import os
from importlib import metadata
from pathlib import Path


class JevError(Exception):
    """Jev could not do its work: bad configuration, unreadable input, or no run at all."""


def find_binary() -> Path:
    """The program installed with this package, or the one that `$JEV_BINARY` names."""
    if named := os.environ.get("JEV_BINARY"):
        return Path(named)
    try:
        installed = metadata.files("jev") or []
    except metadata.PackageNotFoundError:
        installed = []
    recorded = [Path(file.locate()) for file in installed if file.name == "jev"]
    # `pip install --target` moves scripts after it has recorded their place.
    for path in [*recorded, Path(__file__).parent.parent / "bin" / "jev"]:
        if path.is_file():
            return path.resolve()
    raise JevError("the jev program is missing: install the wheel again, or set JEV_BINARY to its path")
