"""Local paths by the rules of this system, written with forward slashes as fsspec writes them."""

import re
import unicodedata
from os import path as rules
from urllib.parse import unquote


def without_scheme(text: str) -> str:
    """The path that a `file://` or `local://` URL names. Anything else stays as it is."""
    if not (found := re.fullmatch(r"(file|local)://(?:localhost(?=/))?(.*)", text)):
        return text
    path = unquote(found[2]) if found[1] == "file" else found[2]
    if rules.sep == "/":
        return path
    if re.match(r"/?[A-Za-z]:", path):
        return path.removeprefix("/")
    return path if path.startswith("/") else f"//{path}"  # a server's share


def absolute(path: str) -> str:
    return rules.realpath(rules.expanduser(path)).replace(rules.sep, "/")


def holds(outer: str, inner: str) -> bool:
    """Whether one absolute path is another or leads to it, however the two are spelled.

    Only the file system knows whether it tells capitals, or the two ways to write an accent,
    apart. Names that do not exist yet are taken to be the same if any system would take them so.
    """
    base, new = _split_at_missing(outer)
    reached, rest = _split_at_missing(inner)
    if new:
        return rest[: len(new)] == new and _same(base, reached)
    while not _same(base, reached):
        if reached == rules.dirname(reached):
            return False
        reached = rules.dirname(reached)
    return True


def _split_at_missing(path: str) -> tuple[str, list[str]]:
    """The part that exists, and the names after it without their case or way of writing accents."""
    names: list[str] = []
    while not rules.exists(path) and path != rules.dirname(path):
        path, name = rules.split(path)
        names.insert(0, unicodedata.normalize("NFD", name).casefold())
    return path, names


def _same(one: str, other: str) -> bool:
    if rules.exists(one) and rules.exists(other):
        return rules.samefile(one, other)
    return rules.normcase(one) == rules.normcase(other)
