"""JSON files with a format name, a version and a checksum."""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from covafc._io.atomic import write_atomically

_HEADER_BYTES = 256


@dataclass(frozen=True)
class JsonFormat:
    """A file format. `recovery_hint` ends the error message about a wrong checksum."""

    name: str
    version: int
    recovery_hint: str

    def write_content(self, content: Mapping[str, object], path: str | os.PathLike[str]) -> None:
        """Atomically write `content`, between a header and the checksum."""
        header = {"format": self.name, "version": self.version, "written_by": f"covafc {metadata.version('covafc')}"}
        content = {**header, **content}
        content["sha256"] = compute_checksum(content)
        text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(text + "\n", "utf-8")

    def read_content(self, path: str | os.PathLike[str]) -> dict[str, Any]:
        """Return the content with its header. Raise a ValueError if the format, version or checksum is invalid."""
        try:
            content = json.loads(Path(path).read_bytes())
        except ValueError as error:
            raise ValueError(f"{path} is not a {self.name}, or is corrupt: it is not valid JSON.") from error
        if not isinstance(content, dict) or content.get("format") != self.name:
            raise ValueError(f"{path} is not a {self.name}.")
        if isinstance(version := content.get("version"), int) and version > self.version:
            raise ValueError(
                f"{path} has format {version}, but this release reads up to format {self.version}. Upgrade covafc."
            )
        if content.pop("sha256", None) != compute_checksum(content):
            raise ValueError(f"{path} is corrupt or was edited: its checksum does not match. {self.recovery_hint}")
        return content

    def matches_header(self, path: Path) -> bool:
        """Return whether `path` starts as `write_content` starts a file. The rest of it is not read."""
        if not (path.is_file() and os.access(path, os.R_OK)):
            return False
        with path.open("rb") as file:
            return f'"format": "{self.name}"'.encode() in file.read(_HEADER_BYTES)


def compute_checksum(content: object) -> str:
    """Hash the canonical JSON, so that indentation, key order and line endings do not matter."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
