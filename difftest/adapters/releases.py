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
from pathlib import Path

from filelock import FileLock
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version
from uv import find_uv_bin

from difftest.adapters.base import cache_folder
from difftest.results.errors import TargetUnavailable, UsageError

_OWN = f"{sys.version_info.major}.{sys.version_info.minor}"
_PYTHONS = [f"3.{minor}" for minor in range(14, 7, -1)]
_FROM_SOURCE = ("ethos-u-vela",)
"""Old releases of these have no wheels, and need only a C compiler."""

_SETTLING = timedelta(days=14)
"""Dependencies are as they stood so long after the release, since later ones often break it.

Releases before 2025 also get NumPy 1: some were built for it without saying so.
"""


def environment(package: str, release: str, companions: Sequence[str], workspace: Path) -> Path:
    """The Python that has `package` at `release`, which is a version or the path of a wheel."""
    requirement, folder = _requirement_and_folder(package, release, workspace)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not _is_complete(folder):
            print(f"Building an environment for {requirement} in {folder}", file=sys.stderr)
            _build(folder, requirement, companions)
            (folder / "complete").touch()
    return folder / "bin" / "python"


def is_installed(package: str, release: str, workspace: Path) -> bool:
    """Whether the cache has this release already. A wheel is known by its contents, whatever its path."""
    try:
        return _is_complete(_requirement_and_folder(package, release, workspace)[1])
    except (UsageError, OSError, ValueError):
        return False


def _requirement_and_folder(package: str, release: str, workspace: Path) -> tuple[str, Path]:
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


def _is_complete(folder: Path) -> bool:
    return (folder / "complete").exists() and (folder / "bin" / "python").exists()


def published(package: str) -> dict[str, Version]:
    """The releases that this Python can install from the user's index, oldest first. uv tells one at a time."""
    found: list[str] = []
    while not (locked := _locked(f"{package}<{found[0]}" if found else package, _OWN)).returncode:
        found.insert(0, tomllib.loads(locked.stdout)["packages"][0]["version"])
    if not found or "No solution found" not in locked.stderr:
        raise TargetUnavailable(f"the releases of {package} cannot be listed: {' '.join(locked.stderr.split())}")
    return {release: Version(release) for release in found}


def in_folder(package: str, folder: Path) -> dict[str, Version]:
    """The package's wheels there and in its subfolders, by path. They are ordered by version, build tag, then path."""
    try:
        wheels = [(*parse_wheel_filename(path.name)[:3], str(path)) for path in folder.rglob("*.whl")]
    except InvalidWheelFilename as error:
        raise UsageError(f"{folder}: {error}") from None
    if found := {path: version for name, version, _, path in sorted(wheels) if name == canonicalize_name(package)}:
        return found
    raise UsageError(f"{folder} holds no wheel of {package}")


def _locked(requirement: str, python: str) -> subprocess.CompletedProcess[str]:
    wheels = ["--only-binary=:all:"] * (not requirement.startswith(_FROM_SOURCE))
    options = ("--no-deps", *wheels, "--format=pylock.toml", "--python", sys.executable)
    return _uv("pip", "compile", "-", *options, f"--python-version={python}", stdin=requirement)


def _uv(*words: str | Path, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [find_uv_bin(), "--quiet", "--color=never", *words], input=stdin, capture_output=True, text=True
    )


def _build(folder: Path, requirement: str, companions: Sequence[str]) -> None:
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
