"""Commands and their output."""

from moorage.cli.app import main

__all__ = ["main"]
