"""The `covafc` command. Its modules import third-party libraries lazily, which keeps `--help` fast."""

from covafc._cli.main import main

__all__ = ["main"]
