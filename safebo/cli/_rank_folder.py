"""The folder that `safebo rank` writes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from safebo._files import write_atomically
from safebo._version import __version__
from safebo.errors import StorageError

_VERSION = 1


class Folder(NamedTuple):
    """`files` are written beside a settings.json, which names the `format`."""

    path: Path
    format: str
    files: Sequence[str]

    def prepare(self) -> None:
        """Make it. It may hold an earlier run of this kind, but nobody else's files of the same names."""
        try:
            earlier = json.loads((self.path / "settings.json").read_bytes())["format"] == self.format
        except (OSError, ValueError, KeyError, TypeError):
            earlier = False
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            taken = [name for name in ("settings.json", *self.files) if (self.path / name).exists()]
        except OSError as error:
            raise StorageError(
                f"Cannot make the folder {self.path}: {error.strerror}. Choose another --out."
            ) from error
        if taken and not earlier:
            raise StorageError(
                f"{self.path} holds a {taken[0]} that this form of `safebo rank` did not write. Choose "
                "another --out."
            )

    def write_settings(self, settings: dict[str, Any]) -> None:
        header = {"format": self.format, "version": _VERSION, "safebo": __version__}
        write_atomically(self.path / "settings.json", json.dumps(header | settings).encode() + b"\n")
