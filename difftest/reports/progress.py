"""What a fuzzing run shows while it goes on."""

from rich.console import Console, Group
from rich.live import Live

from difftest.fuzzing.progress import Options
from difftest.reports.terminal import Text, counted, counts_table, styled_headline
from difftest.runs.stats import RunStats

_BEAT_SECONDS = (10.0, 60.0)


class Progress:
    """A live table on a terminal, and elsewhere a line now and then. Findings are announced as they are filed."""

    def __init__(self, console: Console) -> None:
        self._console, self._announced, self._filed = console, set[str](), 0
        self._live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._beat = (0.0, 0)

    def __enter__(self) -> "Progress":
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()

    def _say(self, line: Text) -> None:
        self._console.print(line, soft_wrap=True)

    def begin(self, options: Options, earlier: RunStats | None, seconds: float, asked_to_resume: bool) -> None:
        goal = f"{options.cases:,} cases" if options.cases else f"for {options.seconds:g} s"
        goal += f" with seed {options.seed}" + (", shard {}/{}".format(*options.shard) if options.shard else "")
        if earlier:
            self._announced, self._beat = {f.path for f in earlier.findings}, (seconds, earlier.cases)
            found = counted(len(self._announced), "finding")
            self._say(Text(f"Resuming after {seconds:.0f} s, {counted(earlier.cases, 'case')} and {found}."))
        elif asked_to_resume:
            self._say(Text("No unfinished run has these options, so this is a new one."))
        self._say(Text(f"Fuzzing {goal}. Ctrl-C stops and keeps what was found."))

    def update(self, stats: RunStats, seconds: float) -> None:
        for finding in stats.findings if len(stats.filed) != self._filed else ():
            if finding.path not in self._announced:
                self._announced.add(finding.path)
                self._say(Text(f"{seconds:4.0f} s  ").append(styled_headline(finding)))
        self._filed, (then, cases_then) = len(stats.filed), self._beat
        if self._console.is_terminal:
            status = Text(f"\n{seconds:.0f} s, {counted(stats.cases, 'case')}, {stats.cases / seconds:,.0f} a second")
            self._live.update(Group(status, counts_table(stats.targets, stats.findings)), refresh=True)
        elif seconds - then >= min(max(_BEAT_SECONDS[0], seconds / 10), _BEAT_SECONDS[1]):
            self._beat, rate = (seconds, stats.cases), (stats.cases - cases_then) / (seconds - then)
            found = counted(len(self._announced), "finding")
            self._say(
                Text(f"{seconds:4.0f} s  running: {counted(stats.cases, 'case')}, now {rate:,.0f} a second, {found}")
            )
