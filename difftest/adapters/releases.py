"""Environments that hold one release of a runtime. uv builds them, and the user's cache keeps them."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Sequence
from datetime import timedelta
from importlib import metadata
from pathlib import Path

from filelock import FileLock
from packaging.specifiers import SpecifierSet
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from difftest.adapters.base import cache_folder
from difftest.adapters.pip_settings import index_settings
from difftest.results.errors import TargetUnavailable, UsageError

_OWN = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHONS = [f"3.{minor}" for minor in range(14, 7, -1)]
_FROM_SOURCE = ("ethos-u-vela",)
"""Packages whose old releases have no wheels, and can be built with only a C compiler."""

_OVERRIDDEN = "Look for an override in UV_OVERRIDE or in your own uv.toml"

_SETTLING = timedelta(days=14)
"""Dependencies are installed as they stood this long after the release, since later ones often break it.

Releases before 2025 also get NumPy 1: some were built for it without saying so.
"""


def environment(package: str, release: str, companions: Sequence[str], workspace: Path) -> Path:
    """Return the Python that has `package` at `release`, which is a version or the path of a wheel.

    Its environment is built on first use, with the `companions` installed too.
    """
    requirement, folder = _requirement_and_folder(package, release, workspace)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not _is_complete(folder, package, release):
            print(f"Building an environment for {requirement} in {folder}", file=sys.stderr)
            _build(folder, requirement, companions)
            if not _holds(folder, package, release):
                raise TargetUnavailable(f"uv installed another version in place of {requirement}. {_OVERRIDDEN}")
            (folder / "complete").touch()
    return folder / "bin" / "python"


def is_installed(package: str, release: str, workspace: Path) -> bool:
    """Whether the cache has this release already. A wheel is known by its contents, whatever its path."""
    try:
        return _is_complete(_requirement_and_folder(package, release, workspace)[1], package, release)
    except (UsageError, OSError, ValueError):
        return False


def _requirement_and_folder(package: str, release: str, workspace: Path) -> tuple[str, Path]:
    """Return what uv is to install, and the folder in the cache that it goes to."""
    requirement, label = f"{package}=={release}", release
    if release.endswith(".whl"):
        wheel = (workspace / os.path.expanduser(release)).resolve()
        if not wheel.is_file():
            raise UsageError(f"there is no wheel at {release}")
        with wheel.open("rb") as file:
            requirement, label = f"{package} @ {wheel.as_uri()}", hashlib.file_digest(file, "sha256").hexdigest()[:16]
    elif not re.fullmatch(r"\d[\w.!+]*", release):
        raise UsageError(f"{release!r} is neither a version nor the path of a .whl file")
    return requirement, cache_folder() / f"{package}-{label}"


def _is_complete(folder: Path, package: str, release: str) -> bool:
    return (folder / "complete").exists() and (folder / "bin" / "python").exists() and _holds(folder, package, release)


def _holds(folder: Path, package: str, release: str) -> bool:
    """Whether the environment has the very version that its name promises. A wheel must have come from a file."""
    places = [str(place) for place in folder.glob("lib/*/site-packages")]
    for installed in metadata.distributions(name=package, path=places):
        if release.endswith(".whl"):
            return installed.read_text("direct_url.json") is not None
        return SpecifierSet(f"=={release}").contains(installed.version, prereleases=True)
    return False


def published(package: str) -> dict[str, Version]:
    """List the releases that this Python can install from the user's index, oldest first. uv tells one at a time."""
    found: list[str] = []
    while not (locked := _locked(f"{package}<{found[0]}" if found else package, _OWN)).returncode:
        release = tomllib.loads(locked.stdout)["packages"][0]["version"]
        if found and Version(release) >= Version(found[0]):
            raise TargetUnavailable(
                f"the releases of {package} cannot be listed: uv insists on {release}. {_OVERRIDDEN}"
            )
        found.insert(0, release)
    if not found or "No solution found" not in locked.stderr:
        raise TargetUnavailable(f"the releases of {package} cannot be listed: {' '.join(locked.stderr.split())}")
    return {release: Version(release) for release in found}


def in_folder(package: str, folder: Path) -> dict[str, Version]:
    """List the package's wheels in the folder and below, by path. They are ordered by version, build tag, then path."""
    try:
        wheels = [(*parse_wheel_filename(path.name)[:3], str(path)) for path in folder.rglob("*.whl")]
    except InvalidWheelFilename as error:
        raise UsageError(f"{folder}: {error}") from None
    if found := {path: version for name, version, _, path in sorted(wheels) if name == canonicalize_name(package)}:
        return found
    raise UsageError(f"{folder} holds no wheel of {package}")


def _locked(requirement: str, python: str) -> subprocess.CompletedProcess[str]:
    """Have uv resolve one requirement for a version of Python, without installing anything."""
    wheels = [] if requirement.startswith(_FROM_SOURCE) else ["--only-binary=:all:"]
    options = ("--no-deps", *wheels, "--format=pylock.toml", "--python", sys.executable)
    return _uv("pip", "compile", "-", *options, f"--python-version={python}", stdin=requirement)


def _uv(*words: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Run uv in the root folder. There it finds the user's own settings, but no project's `[tool.uv]` or uv.toml."""
    options, environment = index_settings()
    command = [find_uv_bin(), "--quiet", "--color=never", *words]
    if words[0] == "pip":
        command += options
    return subprocess.run(command, input=stdin, capture_output=True, text=True, cwd="/", env=environment)


def _build(folder: Path, requirement: str, companions: Sequence[str]) -> None:
    """Install the requirement into a new environment, under the first version of Python that it supports."""
    suitable, complaint = [], ""
    for version in dict.fromkeys([_OWN, *_PYTHONS]):
        locked = _locked(requirement, version)
        if locked.returncode:
            complaint = complaint or " ".join(locked.stderr.split())
            if "no version of" in complaint or "filename" in complaint or "metadata name" in complaint:
                raise UsageError(f"{requirement} cannot be found: {complaint}")
            continue
        suitable.append(version)
        shutil.rmtree(folder, ignore_errors=True)
        if _uv("venv", "--no-project", "--python", sys.executable if version == _OWN else version, folder).returncode:
            continue
        locked_package = tomllib.loads(locked.stdout)["packages"][0]
        files = locked_package.get("wheels") or [locked_package.get("sdist", {})]
        dates = [file["upload-time"] for file in files if "upload-time" in file]
        cutoff = [f"--exclude-newer={(max(dates) + _SETTLING).date()}"] if dates else []
        numpy = "numpy<2" if dates and min(dates).year < 2025 and version not in ("3.13", "3.14") else "numpy"
        words = ("pip", "install", "--python", str(folder / "bin" / "python"), *cutoff, requirement, numpy, *companions)
        if (installed := _uv(*words)).returncode:
            raise TargetUnavailable(f"{requirement} cannot be installed: {' '.join(installed.stderr.split())}")
        return
    if suitable:
        raise TargetUnavailable(f"{requirement} needs Python {' or '.join(suitable)}: put one on PATH")
    raise TargetUnavailable(f"{requirement} cannot be installed: {complaint}")
