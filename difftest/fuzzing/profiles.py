"""Loads fuzzing profiles: the built-in ones, and one for each generators/*.toml of the workspace."""

import tomllib
from pathlib import Path
from typing import Any

import msgspec

from difftest.adapters.base import require_known
from difftest.adapters.toml_files import read_table, toml_files
from difftest.generators.config import GeneratorConfig
from difftest.ops import OPERATORS
from difftest.results.errors import UsageError, unknown


class Profile(GeneratorConfig, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A named set of settings for `fuzz`: the generator's config, and two switches of the run."""

    feedback: bool = True
    """Whether what targets do with cases steers what is drawn next."""
    report_accepted: bool = False
    """Whether it is a finding when a target runs an invalid case without complaint."""


def load_profile(workspace: Path, name: str) -> Profile:
    """Load a profile by name. A workspace's file hides a built-in profile of the same name.

    Keys that a profile leaves out come from the built-in default.
    """
    built_in = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    files = toml_files(workspace / "generators")
    if name not in files and name not in built_in:
        raise UsageError(unknown("profile", name, {**built_in, **files}))
    try:
        own = read_table(files[name]) if name in files else built_in[name]
        return _profile({**built_in["default"], **own})
    except (OSError, ValueError) as error:
        raise UsageError(f"{files[name].relative_to(workspace)}: {error}") from None


def _profile(table: dict[str, Any]) -> Profile:
    """Check a table of settings and convert it. Raises ValueError with a message for the user."""
    require_known("key", list(table), Profile.__struct_fields__)
    if isinstance(table["size"], int):
        table["size"] = [table["size"]] * 2
    profile = msgspec.convert(table, Profile)
    require_known("operator", profile.ops, list(OPERATORS))
    if profile.size[0] > profile.size[1]:
        raise ValueError("size is [fewest, most] nodes, with the smaller number first")
    return profile
