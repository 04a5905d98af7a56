"""`difftest init`: sets up a user's repository."""

from collections.abc import Iterator
from pathlib import Path

from difftest.store.folders import as_usage_error

_FILES = {
    "generators/example.toml": """\
# A profile: difftest fuzz --profile example
ops = ["conv_2d", "depthwise_conv_2d", "fully_connected", "add", "average_pool_2d"]
types = ["int8"]
size = [1, 4]
""",
    "adapters/board.toml.example": """\
# Rename this file to board.toml to define a target: difftest fuzz --targets board
adapter = "command"
format = "tflite"
command = ["run-on-board", "{model}", "{inputs}", "{outputs}"]
""",
    "corpus/.gitattributes": "model.* binary\n",
    "reports/.gitignore": "*\n!.gitignore\n",
}


def initialize(workspace: Path) -> Iterator[tuple[str, bool]]:
    """Write the starter files and workflows. Yield each one's name, and whether it is new: none is overwritten."""
    workflows = sorted(Path(__file__).with_name("workflows").glob("*.yml"))
    files = _FILES | {f".github/workflows/difftest-{path.name}": path.read_text("utf-8") for path in workflows}
    for name, text in files.items():
        path = workspace / name
        with as_usage_error(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            if is_new := not path.exists():
                path.write_text(text, "utf-8")
        yield name, is_new
