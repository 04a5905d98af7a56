"""Splits a target's settings into those that a finding may show, and those that repro.py looks up when it runs."""

from collections.abc import Callable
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


Place = tuple[str, str]
"""Where repro.py finds a private value on its owner's machine: a form, and a key. The forms are:

value      the key's value in the target's definition
list       the same, where a single word stands for a list of one
path       the same, as a path from the workspace
env        the key's value in the definition's table `env`
env path   the same, as a path from the workspace
workspace  the workspace's own path
cache      the key is a path in difftest's cache
"""


@dataclass(frozen=True)
class Settings:
    """A runner's options and environment as a finding shows them, and where to find what is left out.

    A private option has HIDDEN for its value, and a private variable is absent from `environment`.
    """

    options: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)
    options_to_find: dict[str, Place] = field(default_factory=dict)
    variables_to_find: dict[str, Place] = field(default_factory=dict)


def settings_of(target: Target, graph: Graph) -> Settings:
    """Return the settings with which the target runs this graph, without its private values."""
    settings, definition = Settings(), msgspec.to_builtins(target.definition)
    for key, value in target.options.items():
        shown = settings.options[key] = _shown(target, key, value)
        if shown != value:
            settings.options_to_find[key] = _place_of_option(target, key, value, definition.get(key))
    settings.options.update(target.definition.options_for(graph))
    for name, value in target.environment.items():
        is_set_by_adapter = name not in target.definition.env and "/" not in value
        if is_set_by_adapter or not is_private("env", value, name):
            settings.environment[name] = value
        else:
            settings.variables_to_find[name] = _place_of_variable(target, name, value, definition)
    return settings


def _shown(target: Target, key: str, value: Any) -> Any:
    """Return an option's value with HIDDEN for what is private. A built-in target has nothing private."""
    if target.source is None:
        return value
    if isinstance(value, dict):
        return {name: HIDDEN if is_private(key, each, name) else each for name, each in value.items()}
    return HIDDEN if is_private(key, value) else value


def _place_of_option(target: Target, key: str, value: Any, defined: Any) -> Place:
    if value == str(target.workspace):
        return "workspace", ""
    if isinstance(value, list | tuple):
        return "list", key
    return ("value" if value == defined else "path"), key


def _place_of_variable(target: Target, name: str, value: str, definition: dict[str, Any]) -> Place:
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
    finding = with_redacted_messages(finding, lambda text: redacted(text, target))
    return structs.replace(finding, notes=[redacted(note) for note in finding.notes], path="")


def with_redacted_messages(finding: Finding, redact: Callable[[str], str]) -> Finding:
    """Apply `redact` to the texts of a finding that its target printed."""
    return structs.replace(
        finding, message=redact(finding.message), title=redact(finding.title), version=redact(finding.version)
    )
