"""Splits a target's settings into those that a finding may show, and those that repro.py looks up when it runs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from msgspec import structs

from difftest.adapters.base import cache_folder
from difftest.adapters.redaction import is_private, redacted
from difftest.adapters.target import Target
from difftest.graph import Graph
from difftest.store.finding import Finding

HIDDEN = "(private)"


@dataclass(frozen=True)
class Settings:
    """A runner's options and environment, with HIDDEN for each private value.

    `options_to_find` and `variables_to_find` say where the owner has each hidden value. A place is a form and a key
    of the target's definition: "value" as it is, "list" also from one word, "path" from the workspace, and "env" or
    "env path" in the table `env`. "workspace" is that folder, and "cache" a path in difftest's cache.
    """

    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    options_to_find: dict[str, tuple[str, str]] = field(default_factory=dict)
    variables_to_find: dict[str, tuple[str, str]] = field(default_factory=dict)


def settings_of(target: Target, graph: Graph) -> Settings:
    settings, definition = Settings(), msgspec.to_builtins(target.definition)
    for key, value in target.options.items():
        shown = settings.options[key] = _shown(target, key, value)
        if shown != value:
            settings.options_to_find[key] = _place_of_option(target, key, value, definition.get(key))
    settings.options.update(target.definition.options_for(graph))
    for name, value in target.environment.items():
        is_the_adapters = name not in target.definition.env and "/" not in value
        if is_the_adapters or not is_private("env", value, name):
            settings.environment[name] = value
        else:
            settings.variables_to_find[name] = _place_of_variable(target, name, value, definition)
    return settings


def _shown(target: Target, key: str, value: Any) -> Any:
    if target.source is None:
        return value
    if isinstance(value, dict):
        return {name: HIDDEN if is_private(key, each, name) else each for name, each in value.items()}
    return HIDDEN if is_private(key, value) else value


def _place_of_option(target: Target, key: str, value: Any, defined: Any) -> tuple[str, str]:
    if value == str(target.workspace):
        return "workspace", ""
    if isinstance(value, list | tuple):
        return "list", key
    return ("value" if value == defined else "path"), key


def _place_of_variable(target: Target, name: str, value: str, definition: dict[str, Any]) -> tuple[str, str]:
    if target.definition.env.get(name) == value:
        return "env", name
    if Path(value).is_relative_to(cache_folder()):
        return "cache", str(Path(value).relative_to(cache_folder()))
    for key, defined in definition.items():
        if isinstance(defined, str) and value in (defined, str(target.workspace / Path(defined).expanduser())):
            return ("value" if value == defined else "path"), key
    return "env path", name


def shareable(finding: Finding, target: Target) -> Finding:
    """Return the finding without its folder's path, and without secrets or local paths in its texts."""
    texts = {key: redacted(getattr(finding, key), target) for key in ("message", "title", "version")}
    return structs.replace(finding, **texts, notes=[redacted(note) for note in finding.notes], path="")
