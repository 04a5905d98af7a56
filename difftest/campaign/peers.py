"""The benches of one process: those of the run's targets, and those that are asked for a second opinion."""

from collections.abc import Callable, Iterator, Sequence

from difftest.campaign.bench import Bench
from difftest.campaign.selection import Selected, available

_WITNESSES = ("ort-noopt", "litert-ref")
"""The plainest kernels of each format. They come with the base install."""


class Peers:
    """No worker starts before it is needed. `baseline` is the name of one of the `selected`."""

    def __init__(
        self,
        selected: Sequence[Selected],
        baseline: str | None = None,
        stopping: Callable[[], bool] = lambda: False,
        strict: bool = True,
    ) -> None:
        self.benches = {choice.target.name: Bench(choice, stopping, strict) for choice in selected}
        self.baseline, self._stopping = baseline, stopping
        self._witnesses: dict[str, Bench] = {}

    def contrast(self, bench: Bench) -> Bench | None:
        """A target is compared with the baseline, and the baseline with the first target."""
        if self.baseline is None:
            return None
        if bench.target.name != self.baseline:
            return self.benches[self.baseline]
        return next(other for other in self.benches.values() if other is not bench)

    def others(self, bench: Bench) -> Iterator[Bench]:
        """The witnesses, and the run's own targets as far as they are quick."""
        for name in _WITNESSES:
            if name not in self.benches and name not in self._witnesses:
                self._witnesses[name] = Bench(available(None)[name], self._stopping)
        for name, other in {**self._witnesses, **self.benches}.items():
            if other is not bench and (name in _WITNESSES or 0 < other.seconds_per_run < 0.1):
                yield other

    def close(self) -> None:
        for bench in (*self.benches.values(), *self._witnesses.values()):
            bench.close()
