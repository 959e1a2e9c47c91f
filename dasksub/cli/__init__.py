"""The `dasksub` command. It parses arguments and calls the library."""

# Importing a module adds its commands.
from dasksub.cli import classify, demo, files, info, lowrank, projection, pursuit, recut  # noqa: F401
from dasksub.cli.groups import main

__all__ = ["main"]
