"""Lists the edits that may explain a node's wrong values. Where several fit equally well, the first is chosen."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, combinations, islice, product

from difftest.explain import operand_edits, option_edits, storing_edits
from difftest.explain.accumulator_edits import accumulator_edits
from difftest.explain.simulate import Edit, Step
from difftest.explain.window_edits import padding_edits

_MOST_PAIRS = 100


def edits_of(step: Step, is_inner: bool) -> Iterator[Edit]:
    """Single edits, and then pairs. `is_inner` says that the node's result is no output of the graph."""
    skips = list(option_edits.skipping_edits(step))
    widenings = list(storing_edits.inner_tensor_edits(step)) if is_inner else []
    options = list(option_edits.option_edits(step))
    yield storing_edits.ZERO
    yield from option_edits.limit_edits(step)
    yield from skips
    yield from padding_edits(step)
    yield from options
    yield from widenings
    for edit in chain(storing_edits.rounding_edits(step), storing_edits.overflow_edits(step)):
        yield replace(edit, may_be_partial=True)
    yield from storing_edits.output_edits(step)
    yield from operand_edits.operand_edits(step)
    yield from (replace(edit, may_be_partial=True) for edit in accumulator_edits(step))
    yield from storing_edits.constant_edits(step)
    yield from storing_edits.tail_edits(step)
    pairs = chain(product(skips, widenings), combinations(options, 2))
    for first, second in islice(pairs, _MOST_PAIRS):
        yield first.and_also(second)
