"""What `bisect` prints."""

from collections.abc import Iterator

from difftest.commands.bisect import Bisection
from difftest.reports.terminal import Text, counted, shortened


def release_line(release: str, result: str) -> Text:
    return Text(f"{release}: {shortened(result, 160)}")


def bisection_parts(result: Bisection) -> Iterator[Text]:
    if result.first_bad is None:
        yield Text(f"It fails on none of the {counted(len(result.tried), 'release')} tried.", "bold")
        return
    if result.last_good:
        before = f"The last good one before it is {result.last_good}"
    else:
        before = "No earlier one is known good"
    yield Text(f"First bad: {result.first_bad}. {before}.", "bold")
    fixed = f"First fixed: {result.first_fixed}" if result.first_fixed else "Not fixed"
    yield Text(f"{fixed}. The last bad one is {result.last_bad}.", "bold")
