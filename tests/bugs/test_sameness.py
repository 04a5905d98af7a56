"""The evidence that makes two failures one bug, and what keeps them apart."""

import pytest
from msgspec.structs import replace

from difftest.adapters.titles import MEMORY_CORRUPTION
from difftest.bugs.sameness import reason_for_sameness
from difftest.results.status import Kind
from difftest.store.clues import Clues

WRONG = Clues(
    finding="a",
    target="ort",
    version="1",
    kind=Kind.MISMATCH,
    runtime="onnxruntime",
    operators=("mul",),
    is_examined=True,
)
CRASH = replace(WRONG, kind=Kind.CRASH, error="killed by SIGABRT", stack=("lib.so+0x10", "lib.so+0x20"))


def explained(op, edit, **others):
    return replace(WRONG, operators=(op,), explanation=f"{op} {edit}", edits=(edit,), **others)


def test_one_explanation_ties_operators_unless_it_is_blunt_or_needs_differ():
    truncates = explained("mul", "rounded down")
    assert reason_for_sameness(truncates, explained("add", "rounded down", needs=("uint8",)))
    assert not reason_for_sameness(truncates, explained("add", "rounded down", needs=("qlinear",)))
    assert not reason_for_sameness(*(explained(op, "did nothing", is_blunt=True) for op in ("abs", "neg")))


def test_one_id_is_two_bugs_if_the_explanations_differ():
    slight = explained("mul", "multiplied its result by 1.01")
    assert not reason_for_sameness(slight, explained("mul", "multiplied its result by 8"))
    assert not reason_for_sameness(slight, WRONG) and not reason_for_sameness(WRONG, slight)
    assert reason_for_sameness(slight, replace(WRONG, likely_edits=slight.edits))


def test_a_small_unexplained_error_does_not_account_for_a_large_one():
    small, large = replace(WRONG, relative_error=0.01), replace(WRONG, relative_error=2.0)
    assert reason_for_sameness(small, small) and not reason_for_sameness(small, large)


@pytest.mark.parametrize("trigger", [{"needs": ("dilation",)}, {"traits": ("batch",)}])
def test_a_failure_without_the_known_trigger_is_another_bug(trigger):
    special = replace(WRONG, finding="b", **trigger)
    assert reason_for_sameness(WRONG, special) and not reason_for_sameness(special, WRONG)


def test_another_target_needs_the_same_wrong_values_and_another_runtime_never_counts():
    sibling = replace(WRONG, finding="b", target="ort-int8")
    assert not reason_for_sameness(WRONG, sibling)
    assert reason_for_sameness(WRONG, replace(sibling, fails_on=("ort",)))
    assert not reason_for_sameness(WRONG, replace(WRONG, runtime="openvino"))


def test_crashes_go_by_their_stacks_but_offsets_hold_within_one_release():
    elsewhere = replace(CRASH, finding="b", operators=("add",))
    assert reason_for_sameness(CRASH, elsewhere) == "the same native stack"
    assert not reason_for_sameness(CRASH, replace(elsewhere, version="2"))
    assert not reason_for_sameness(CRASH, replace(CRASH, stack=("lib.so+0x30",)))
    damaged = replace(CRASH, error=MEMORY_CORRUPTION)
    assert reason_for_sameness(damaged, replace(damaged, finding="b", stack=("lib.so+0x30",)))


def test_a_guilty_rewrite_ties_wrong_results_and_a_choice_of_kernels_does_not():
    def tied_by(cure):
        known = replace(WRONG, cures=(cure,))
        return reason_for_sameness(known, replace(known, finding="b", operators=("pad",)))

    assert tied_by("without DoubleQDQPairsRemover") and not tied_by("without QDQSelectorActionTransformer")


def test_unlike_values_with_one_trigger_are_one_bug_only_within_a_published_release():
    known = explained("mul", "read its weights as 8-bit values", needs=("4-bit",))
    stray = replace(WRONG, finding="b", needs=("4-bit",))
    assert reason_for_sameness(known, stray) and not reason_for_sameness(known, replace(stray, version="2"))
    for other in ({"version": "1.dev0"}, {"target": "board"}):
        assert not reason_for_sameness(replace(known, **other), replace(stray, **other))
