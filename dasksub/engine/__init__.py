"""Reduce and map over blocks of rows, on a Dask client or on threads."""

from dasksub.engine.blocks import Block, Blocks
from dasksub.engine.core import Engine
from dasksub.engine.plan import Needs

__all__ = ["Block", "Blocks", "Engine", "Needs"]
