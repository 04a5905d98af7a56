"""Graphs and failures in words."""

import re

import numpy as np

from difftest.graph import Array, Case, Node, Tensor
from difftest.ops import OPERATORS
from difftest.results.status import Kind
from difftest.results.text import printable
from difftest.store.finding import Finding

_SHOWN = 24


def _numbers(values: Array) -> str:
    shown = ", ".join(str(value) for value in values.ravel()[:_SHOWN])
    return f"[{shown}, ...]" if values.size > _SHOWN else f"[{shown}]"


def _tensor(tensor: Tensor) -> str:
    text, quantization = f"{tensor.dtype}{list(tensor.shape)}", tensor.quantization
    if quantization is None:
        return text
    scales, zero_points = np.array(quantization.scale, np.float32), np.array(quantization.zero_point)
    if quantization.axis is None:
        return f"{text} scale={scales[0]!s} zero_point={zero_points[0]}"
    return f"{text} axis={quantization.axis} scale={_numbers(scales)} zero_point={_numbers(zero_points)}"


def _call(node: Node) -> str:
    defaults = OPERATORS[node.op].defaults if node.op in OPERATORS and node.op != "clip" else {}
    options = [f"{name}={value}" for name, value in node.attrs.items() if value != defaults.get(name)]
    return f"{', '.join(node.outputs)} = {node.op}({', '.join([*node.inputs, *options])})"


def listing(case: Case) -> str:
    """The graph as text, with the last sample's values. Attributes that have their default are left out."""
    graph, lines = case.graph, []
    for name, tensor in graph.tensors.items():
        if name not in graph.producers:
            role, values = ("input", case.inputs[name][-1]) if tensor.data is None else ("constant", tensor.data)
            lines += [f"{role} {name}: {_tensor(tensor)}", f"    {_numbers(values)}"]
    for node in graph.nodes:
        lines.append(_call(node))
        for tensor in graph.outputs_of(node):
            lines.append(f"    {'output ' if tensor.name in graph.outputs else ''}{tensor.name}: {_tensor(tensor)}")
    return "\n".join(lines)


def symptom(finding: Finding) -> str:
    """One line."""
    if finding.max_error is None or finding.kind == Kind.DISAGREEMENT:
        return " ".join(finding.message.split())
    if isinstance(finding.max_error, float):
        return f"off by up to {finding.max_error:.3g}"
    return f"off by up to {finding.max_error} step{'s' * (finding.max_error != 1)}"


def gist(text: str) -> str:
    """A long error's two ends: the cause tends to come last, after the places that it passed."""
    return text if len(text) <= 170 else f"{text[:30].rpartition(' ')[0]} ... {text[-135:].partition(' ')[2]}"


def headline(finding: Finding) -> str:
    ops = " > ".join(finding.ops) if len(finding.ops) <= 4 else f"{len(finding.ops)} nodes"
    needs = f", with {', '.join(finding.needs)}" * bool(finding.needs)
    kind = f"intermittent {finding.kind}" if finding.rate else finding.kind
    return f"{finding.target} {kind} in {ops}{f', made invalid: {finding.defect}' if finding.defect else needs}"


def diagnosis_lines(finding: Finding) -> list[str]:
    lines = [f"The same came of {', '.join(finding.also_in)}."] * bool(finding.also_in)
    if finding.rate:
        lines.append(f"It failed in {finding.rate.failures} of {finding.rate.runs} runs.")
    if (found := finding.diagnosis) is None:
        return lines
    lines += [f"Pattern: {'; '.join(found.patterns)}."] * bool(found.patterns)
    lines += [f"It vanishes {', or '.join(found.vanishes)}."] * bool(found.vanishes)
    lines += [f"With the CPU held to {name}: {result}." for name, result in found.instruction_sets.items()]
    lines += [f"Other targets: {'; '.join(f'{n}: {result}' for n, result in found.others.items())}."] * bool(
        found.others
    )
    return [*lines, f"It failed in {found.reproduced} of {found.runs} run{'s' * (found.runs != 1)}."]


def plain(text: str) -> str:
    """One line of Markdown. A word that could be markup, a link, a mention or a reference becomes code."""

    def code(match: re.Match[str]) -> str:
        word = match[0]
        if re.fullmatch(r"\(?(?!GH-|www\.)[A-Za-z0-9][A-Za-z0-9.,;'%^=+-]*\)?|[>=]", word, re.IGNORECASE):
            return word
        ticks = "`" * (max(map(len, re.findall("`+", word)), default=0) + 1)
        return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"

    return re.sub(r"\S*[^\s.,:;]", code, printable(" ".join(text.split())))


def cell(text: str) -> str:
    return plain(text).replace("|", "\\|")


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that nothing in `text` can end."""
    fence = "`" * max(3, max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence}{language}\n{printable(text.strip())}\n{fence}"
