"""What each shortcut of an optimizer excuses, and the real errors next to it that it must not."""

import numpy as np
from graphs import Sketch

from difftest.oracle import shortcuts
from difftest.oracle.arithmetic import ARITHMETICS
from difftest.oracle.pieces import judge_piece
from difftest.oracle.verdict import Judge
from difftest.results.outcome import Excused


def test_a_verdict_names_the_shortcut_that_it_needed():
    sketch = Sketch()
    y = sketch.op("fully_connected", [sketch.input([[14]], 0.1), sketch.constant([[1]], 1.0)], 1.0)
    z = sketch.op("add", [y, sketch.constant([0], 1.0)], 0.1)
    case, widest = sketch.case(), ARITHMETICS["widest"]
    rounded, unrounded = ({z: np.array([[[value]]], np.int8)} for value in (10, 14))
    assert Judge(case, widest).whole(rounded).excused == ()
    assert Judge(case, widest).whole(unrounded).excused == (Excused(shortcuts.SKIPPED_ROUNDING, z, 4),)
    recorded = {**case.inputs, y: np.array([[[1]]], np.int8), **unrounded}
    piece = judge_piece(case.graph, [case.graph.producers[z]], recorded, widest)
    assert piece.excused == (Excused(shortcuts.SKIPPED_ROUNDING, z, 4),)
