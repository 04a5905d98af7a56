"""Lays out the pictures of the HTML report: a finding's graph, and a heat map of its errors."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from difftest.formats.tensors import read_typed
from difftest.graph import Graph
from difftest.oracle.verdict import Bounds
from difftest.results.errors import UsageError

WIDTH, HEIGHT, _GAP = 190, 40, 22
_MOST_ROWS, _MOST_COLUMNS = 16, 32


@dataclass(frozen=True)
class Box:
    """An input or a node of a diagram. Its `role` is its CSS class: "input", "node", or "guilty" for the wrong node."""

    x: int
    y: int
    label: str
    detail: str
    role: str


@dataclass(frozen=True)
class Diagram:
    """A graph as boxes and arrows, with positions in pixels."""

    width: int
    height: int
    boxes: list[Box]
    arrows: list[tuple[Box, Box]]


def diagram(graph: Graph, wrong_node: str | None) -> Diagram:
    """Lay out a graph, with each node one row below the lowest of its inputs. Constants are left out."""
    boxes: dict[str, Box] = {}  # by the tensors that each gives
    rows: dict[str, int] = {}  # the same way
    row_lengths: dict[int, int] = {}

    def place(names: tuple[str, ...], row: int, label: str, role: str) -> None:
        tensor, column = graph.tensors[names[0]], row_lengths.get(row, 0)
        row_lengths[row] = column + 1
        detail = f"{tensor.dtype}{list(tensor.shape)} {tensor.name}"
        box = Box(2 + column * (WIDTH + _GAP), 2 + row * (HEIGHT + _GAP), label, detail, role)
        boxes.update(dict.fromkeys(names, box))
        rows.update(dict.fromkeys(names, row))

    for name in graph.inputs:
        place((name,), 0, "input", "input")
    for node in graph.nodes:
        row = 1 + max((rows[name] for name in node.inputs if name in rows), default=0)
        place(node.outputs, row, node.label, "guilty" if node.name == wrong_node else "node")
    arrows = [(boxes[name], boxes[node.name]) for node in graph.nodes for name in node.inputs if name in boxes]
    drawn = list(dict.fromkeys(boxes.values()))
    width = max(box.x for box in drawn) + WIDTH + 2 * _GAP
    height = max(box.y for box in drawn) + HEIGHT + 2
    return Diagram(width, height, drawn, arrows)


@dataclass(frozen=True)
class HeatMap:
    """The errors of one output as a grid, with the tensor's last axis across.

    A cell holds the distance from the exactly rounded value, or 0 if the element is legal. In a large tensor a cell
    stands for several elements, and holds their largest error.
    """

    tensor: str
    shape: list[int]
    cells: list[list[float]]
    peak: float


def heat_map(folder: Path) -> HeatMap | None:
    """Return the heat map of the first wrong output in a finding's folder, or None if no output is wrong."""
    if not (folder / "actual.npz").exists():
        return None
    actual, expected, bounds = (read_typed(folder / f"{name}.npz") for name in ("actual", "expected", "bounds"))
    for name, y in expected.items():
        try:
            wrong = ~Bounds(bounds[f"{name}.lo"], bounds[f"{name}.hi"]).admit(actual[name])
        except (KeyError, ValueError):
            raise UsageError(f"{folder}: its .npz files do not fit together") from None
        if wrong.any():
            errors = np.where(wrong, np.abs(actual[name].astype(np.float64) - y), 0)
            cells = np.nan_to_num(errors, nan=1e38, posinf=1e38).reshape(-1, y.shape[-1] if y.shape else 1)
            for axis, most in enumerate((_MOST_ROWS, _MOST_COLUMNS)):
                starts = np.arange(0, cells.shape[axis], math.ceil(cells.shape[axis] / most))
                cells = np.maximum.reduceat(cells, starts, axis)
            return HeatMap(str(name), list(y.shape), cells.tolist(), float(cells.max()))
    return None
