"""Tells uv where pip finds packages, since uv reads none of pip's settings."""

import configparser
import os
import sys
import tomllib
from pathlib import Path

from platformdirs import site_config_dir, user_config_path

from difftest.results.errors import UsageError

_UV_VARIABLES = {
    "index-url": "UV_INDEX_URL",
    "extra-index-url": "UV_EXTRA_INDEX_URL",
    "find-links": "UV_FIND_LINKS",
    "trusted-host": "UV_INSECURE_HOST",
    "cert": "SSL_CERT_FILE",
}
_UV_INDEX_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX", "UV_INDEX_URL", "UV_EXTRA_INDEX_URL", "UV_FIND_LINKS")
_UV_INDEX_KEYS = {"index", "index-url", "extra-index-url", "find-links", "no-index"}


def index_settings() -> tuple[list[str], dict[str, str]]:
    """Return the options and the environment for `uv pip`. An index that the user has set for uv itself stays."""
    environment = dict(os.environ)
    settings = {} if _uv_has_an_index() else _pip_settings()
    for key, variable in _UV_VARIABLES.items():  # an address may hold a password, so it is not put on a command line
        if value := settings.get(key, "").strip():
            environment.setdefault(variable, ("," if key == "find-links" else " ").join(value.split()))
    if settings.get("extra-index-url"):
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-best-match")  # pip looks in all its indexes
    for variable in ("UV_FIND_LINKS", "UV_CONFIG_FILE", "UV_CACHE_DIR", "SSL_CERT_FILE"):  # uv runs in another folder
        if environment.get(variable):
            environment[variable] = ",".join(map(_absolute, environment[variable].split(",")))
    no_index = configparser.ConfigParser.BOOLEAN_STATES.get(settings.get("no-index", "").lower())
    return ["--no-index"] if no_index else [], environment


def _absolute(place: str) -> str:
    return place if "://" in place else os.path.abspath(os.path.expanduser(place))


def _pip_settings() -> dict[str, str]:
    """Read the settings that `pip install` would use. Later files override earlier ones, and variables override all."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    files = [Path(folder, "pip.conf") for folder in site_config_dir("pip", multipath=True).split(os.pathsep)]
    files.append(Path("/etc/pip.conf"))
    if not os.path.exists(named):
        files += [Path.home() / ".pip/pip.conf", Path.home() / ".config/pip/pip.conf"]
        files.append(user_config_path("pip") / "pip.conf")
    parser = configparser.RawConfigParser()
    try:
        parser.read([] if named == os.devnull else [*files, Path(sys.prefix, "pip.conf"), named])
    except (configparser.Error, ValueError) as error:  # its text may quote a line with a password
        raise UsageError(f"{getattr(error, 'source', 'pip.conf')} is not a valid file of pip's settings") from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser.items(section)]
    pairs += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_") and value]
    return {key.lower().replace("_", "-"): value for key, value in pairs}


def _uv_has_an_index() -> bool:
    if any(os.environ.get(variable) for variable in _UV_INDEX_VARIABLES):
        return True
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "uv", "uv.toml")
    named = os.environ.get("UV_CONFIG_FILE")
    for path in [Path(named)] if named else [user, Path("/etc/xdg/uv/uv.toml"), Path("/etc/uv/uv.toml")]:
        try:
            table = tomllib.loads(path.read_text("utf-8"))
        except (OSError, ValueError):  # uv says what is wrong with it
            continue
        if not _UV_INDEX_KEYS.isdisjoint([*table, *table.get("pip", ())]):
            return True
    return False
