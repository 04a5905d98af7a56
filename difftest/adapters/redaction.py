"""Removes local paths and a target's secrets from text that may be passed on."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from difftest.adapters.base import cache_folder
from difftest.adapters.outcome import Outcome
from difftest.adapters.target import Target
from difftest.adapters.titles import BLANK
from difftest.results.status import Kind

_FOLDER = "/..."
"""Stands for a local folder. It still looks like a path, so an error has the same title with it as without."""

_SETTINGS = (
    *("adapter", "format", "arithmetic", "version", "provider", "kernels", "codegen", "backend", "device", "tensors"),
    *("hardware", "faults", "product", "accelerator", "optimise"),
)
"""The keys of a definition that say how the runtime computes. The text under any other key is taken for a secret."""

_TABLES_OF_SETTINGS = ("session", "config")
_SETTINGS_IN_ENV = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA")
_CREDENTIAL = re.compile(r"(?i)token|secret|passw|credential|auth|licen[sc]e|key\b")
_COMMON_WORDS = ("true", "false", "yes", "no", "on", "off", "none", "auto", "default", "cpu", "gpu", "npu", "root")
_SHORTEST, _LONG = 4, 8
"""Lengths of secrets. One under _SHORTEST cannot be told from ordinary text. One from _LONG on goes even mid-word."""

_NAME = r"[^\s/\"'`:,;()<>\[\]]+"
_START = r"(?<![\w.])"
_PACKAGES = re.compile(rf"{_START}(?:/{_NAME})+/(?:site|dist)-packages(?=/)")
_TRACEBACK = re.compile(r'(?<=File ")/(?!\.\.\./)[^"\n]*(?=/[^"/\n]*", line)')


def redacted(text: str, target: Target | None = None) -> str:
    """Return the text without the target's secrets, and with local paths cut down to the file's name."""
    return _without_paths(without_secrets(text, target) if target else text, target)


def redacted_outcome(outcome: Outcome, target: Target) -> Outcome:
    """Return the outcome with its texts redacted. Only a failure becomes a finding, so any other keeps its paths."""
    redact = redacted if isinstance(outcome.status, Kind) else without_secrets
    return replace(outcome, message=redact(outcome.message, target), log=redact(outcome.log, target))


def without_secrets(text: str, target: Target) -> str:
    """Return the text with a blank for each private value of the target's definition, and for each part of one."""
    if not text or target.source is None:  # a built-in target's definition is public
        return text
    secrets = {spelling for value in _private_values(target) for part in _parts(value) for spelling in _spellings(part)}
    patterns = [_pattern(secret) for secret in sorted(secrets, key=len, reverse=True)]
    return re.sub("|".join(patterns), BLANK, text) if patterns else text


def is_private(key: str, value: Any, entry: str = "") -> bool:
    """Whether a value under this key of a definition may be a secret. In a table, `entry` is the value's own name."""
    if key in _SETTINGS or (key == "env" and entry in _SETTINGS_IN_ENV) or value is None:
        return False
    if key in _TABLES_OF_SETTINGS:
        return bool(_CREDENTIAL.search(entry)) or "/" in str(value)
    if isinstance(value, int | float) and not entry:
        return False
    return any(len(text) > 1 and text.lower() not in _COMMON_WORDS for text in _texts(value))


def _private_values(target: Target) -> Iterator[str]:
    for key, value in msgspec.to_builtins(target.definition).items():
        if key.endswith("command") and isinstance(value, list | tuple):
            yield from _private_words(*value)
        else:
            yield from private_texts(key, value)


def private_texts(key: str, value: Any) -> Iterator[str]:
    """The texts under one key of a definition that may be secrets."""
    entries = value if isinstance(value, dict) else {"": value}
    for entry, each in entries.items():
        if is_private(key, each, entry):
            yield from _texts(each)


def _private_words(program: str, *arguments: str) -> Iterator[str]:
    """The words of a command that may be secrets. The arguments of `echo` are meant to be read, so they are not."""
    if "/" in program:
        yield program
    if program != "echo":
        yield from arguments


def _texts(value: Any) -> Iterator[str]:
    """All the scalars in a TOML value, as text."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        for each in value:
            yield from _texts(each)
    elif value is not None:
        yield str(value)


def _parts(value: str) -> Iterator[str]:
    """Split a value into what a program may print of it: all, the host of `user@host`, or the end of `--token=X`.

    In a script or a sentence, a lower-case word counts only after an option.
    """
    parts, words = [value.strip()], value.split()
    for before, word in zip(["", *words], words):
        is_prose = re.fullmatch(r"[a-z]+[;,.]?", word) and not before.startswith("-")
        if not is_prose:
            parts += re.split(r"[\"'=@:,;&?|()]+|//", word)
        if re.match(r"-[A-Za-z].", word):  # as in -pPASSWORD
            parts.append(word[2:])
    for part in parts:
        is_syntax = re.fullmatch(r"--[a-z][a-z-]*|\{[a-z]+\}", part)
        if len(part) >= _SHORTEST and not is_syntax and part.lower() not in _COMMON_WORDS:
            yield part


def _spellings(secret: str) -> set[str]:
    """The forms in which a secret may be printed: as it is, and as Python, JSON and a URL escape it."""
    return {secret, repr(secret)[1:-1], msgspec.json.encode(secret).decode()[1:-1], quote(secret, safe="")}


def _pattern(secret: str) -> str:
    pattern = r"\s+".join(map(re.escape, secret.split()))
    return pattern if len(secret) >= _LONG else rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])"


def _without_paths(text: str, target: Target | None) -> str:
    """Cut local paths down to the file's name, or to their part inside an installed package. A vendor's own stay."""
    if "/" not in text:
        return text
    folders = sorted(_local_folders(target), key=len, reverse=True)
    roots = "|".join([*map(re.escape, folders), rf"/(?:home|Users)/{_NAME}"])

    def shortened(match: re.Match[str]) -> str:
        inside = re.search(r"/(?:site|dist)-packages(/.*)", match[0])
        end = inside[1] if inside else match["last"]
        return _FOLDER + end if end else BLANK

    text = re.sub(rf"{_START}(?:{roots})(?![\w-])(?P<last>/{_NAME})*", shortened, text)
    return _TRACEBACK.sub(_FOLDER, _PACKAGES.sub(_FOLDER, text))


def _local_folders(target: Target | None) -> set[str]:
    folders = [Path.cwd(), Path(os.path.expanduser("~")), cache_folder(), Path(tempfile.gettempdir())]
    folders += [Path(sys.prefix), Path(sys.base_prefix), Path(__file__).parents[2]]
    if target:
        folders += [target.workspace.absolute(), Path(target.python).parent.parent]
    spellings = {str(each) for folder in folders if folder.is_absolute() for each in (folder, folder.resolve())}
    return spellings - {"/"}
