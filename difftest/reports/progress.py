"""What a fuzzing run shows while it goes on."""

from collections import Counter

from rich.console import Console, Group
from rich.live import Live

from difftest.fuzzing.run_state import Options
from difftest.reports.runs import counts_table, styled_headline
from difftest.reports.terminal import Text, counted
from difftest.runs.stats import RunStats

_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 10.0, 60.0
"""Off a terminal, the seconds between two status lines are a tenth of the run so far, within these limits."""


class Progress:
    """Shows a run's progress: a live table on a terminal, and elsewhere a line now and then.

    Each finding is announced as soon as it is filed.
    """

    def __init__(self, console: Console) -> None:
        self._console = console
        self._announced: set[str] = set()  # the findings' paths
        self._filed = 0
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._last_status = (0.0, 0)  # the seconds and cases of the last status line

    def __enter__(self) -> "Progress":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def _say(self, line: Text) -> None:
        self._console.print(line, soft_wrap=True)

    def begin(self, options: Options, earlier: RunStats | None, seconds: float, asked_to_resume: bool) -> None:
        """Announce the run. `earlier` and `seconds` are what it had done before, if it is resumed."""
        goal = f"{options.cases:,} cases" if options.cases else f"for {options.seconds:g} s"
        goal += f" with seed {options.seed}"
        if options.shard:
            goal += ", shard {}/{}".format(*options.shard)
        if earlier:
            self._announced = {finding.path for finding in earlier.findings}
            self._last_status = (seconds, earlier.cases)
            found = counted(len(self._announced), "finding")
            self._say(Text(f"Resuming after {seconds:.0f} s, {counted(earlier.cases, 'case')} and {found}."))
        elif asked_to_resume:
            self._say(Text("No unfinished run has these options, so this is a new one."))
        self._say(Text(f"Fuzzing {goal}. Ctrl-C stops and keeps what was found."))

    def update(self, stats: RunStats, seconds: float) -> None:
        """Announce new findings, and show the counts after `seconds`."""
        if len(stats.filed) != self._filed:
            self._filed = len(stats.filed)
            self._announce_findings(stats, seconds)
        if self._console.is_terminal:
            status = Text(f"\n{seconds:.0f} s, {counted(stats.cases, 'case')}, {stats.cases / seconds:,.0f} a second")
            self._live.update(
                Group(status, counts_table(stats.targets, Counter(each.target for each in stats.findings), "findings")),
                refresh=True,
            )
        else:
            self._log_status_if_due(stats.cases, seconds)

    def _announce_findings(self, stats: RunStats, seconds: float) -> None:
        for finding in stats.findings:
            if finding.path not in self._announced:
                self._announced.add(finding.path)
                self._say(Text(f"{seconds:4.0f} s  ").append(styled_headline(finding)))

    def _log_status_if_due(self, cases: int, seconds: float) -> None:
        last_seconds, last_cases = self._last_status
        if seconds - last_seconds < min(max(_SHORTEST_INTERVAL, seconds / 10), _LONGEST_INTERVAL):
            return
        self._last_status = (seconds, cases)
        rate = (cases - last_cases) / (seconds - last_seconds)
        found = counted(len(self._announced), "finding")
        self._say(Text(f"{seconds:4.0f} s  running: {counted(cases, 'case')}, now {rate:,.0f} a second, {found}"))
