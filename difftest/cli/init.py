"""The options of `difftest init`."""

from pathlib import Path


def init() -> None:
    """Set up the current folder for profiles, targets, a corpus, reports and GitHub Actions."""
    from difftest.commands.init import initialize

    for name, is_new in initialize(Path()):
        print(f"Wrote {name}" if is_new else f"Kept {name}")
    print("The workflows start once you push them. They need the repository variable DIFFTEST_SOURCE.")
    print("Next: `difftest fuzz`, then `difftest corpus add reports/findings/NAME`, and in CI `difftest corpus run`.")
