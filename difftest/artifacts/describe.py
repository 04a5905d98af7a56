"""Describes graphs and findings in words, and escapes text for Markdown."""

import re

import numpy as np

from difftest.bugs.titles import what_and_where
from difftest.graph import Array, Case, Node, Tensor
from difftest.ops import OPERATORS
from difftest.results.text import printable
from difftest.store.finding import Finding

_SHOWN = 24


def _numbers(values: Array) -> str:
    """Format the first values of an array as a list."""
    shown = ", ".join(str(value) for value in values.ravel()[:_SHOWN])
    return f"[{shown}, ...]" if values.size > _SHOWN else f"[{shown}]"


def _tensor(tensor: Tensor) -> str:
    """Format a tensor's type, shape and quantization."""
    text, quantization = f"{tensor.dtype}{list(tensor.shape)}", tensor.quantization
    if quantization is None:
        return text
    scales, zero_points = np.array(quantization.scale, np.float32), np.array(quantization.zero_point)
    if quantization.axis is None:
        return f"{text} scale={scales[0]!s} zero_point={zero_points[0]}"
    return f"{text} axis={quantization.axis} scale={_numbers(scales)} zero_point={_numbers(zero_points)}"


def _call(node: Node) -> str:
    """Format a node as `y = op(x, attribute=value)`."""
    defaults = OPERATORS[node.op].defaults if node.op in OPERATORS and node.op != "clip" else {}
    options = [f"{name}={value}" for name, value in node.attrs.items() if value != defaults.get(name)]
    return f"{', '.join(node.outputs)} = {node.op}({', '.join([*node.inputs, *options])})"


def listing(case: Case) -> str:
    """Return the graph as text, with the last sample's values. Attributes that have their default are left out."""
    graph, lines = case.graph, []
    for name, tensor in graph.tensors.items():
        if name not in graph.producers:
            role = "input" if tensor.data is None else "constant"
            values = case.inputs[name][-1] if tensor.data is None else tensor.data
            lines += [f"{role} {name}: {_tensor(tensor)}", f"    {_numbers(values)}"]
    for node in graph.nodes:
        lines.append(_call(node))
        for tensor in graph.outputs_of(node):
            lines.append(f"    {'output ' if tensor.name in graph.outputs else ''}{tensor.name}: {_tensor(tensor)}")
    return "\n".join(lines)


def headline(finding: Finding) -> str:
    """Return a finding's title, such as "ort mismatch in conv_2d > relu, with per-channel"."""
    return f"{finding.target} {what_and_where(finding)}"


def diagnosis_lines(finding: Finding) -> list[str]:
    """Return what is known of a finding's cause and frequency, one sentence per line."""
    lines = []
    if finding.change:
        lines.append(f"{finding.change}.")
    if finding.also_in:
        lines.append(f"Also seen in: {', '.join(finding.also_in)}.")
    if finding.rate:
        lines.append(f"It failed in {finding.rate.failures} of {finding.rate.runs} runs.")
    diagnosis = finding.diagnosis
    if diagnosis is None:
        return lines
    if diagnosis.explanation:
        lines.append(f"It behaves as if {diagnosis.explanation.text}.")
    if diagnosis.stack:
        lines.append(f"It crashes in {diagnosis.stack[0]}.")
    if diagnosis.patterns:
        lines.append(f"Pattern: {'; '.join(diagnosis.patterns)}.")
    if diagnosis.vanishes:
        lines.append(f"It vanishes {', or '.join(diagnosis.vanishes)}.")
    for name, result in diagnosis.instruction_sets.items():
        lines.append(f"With the CPU held to {name}: {result}.")
    if diagnosis.others:
        others = "; ".join(f"{name}: {result}" for name, result in diagnosis.others.items())
        lines.append(f"Other targets: {others}.")
    lines.append(f"It failed in {diagnosis.reproduced} of {diagnosis.runs} {'run' if diagnosis.runs == 1 else 'runs'}.")
    return lines


def _most_backticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


def plain(text: str) -> str:
    """Escape text as one line of Markdown.

    A word that could be markup, a link, a mention or a reference becomes code.
    """

    def code(match: re.Match[str]) -> str:
        word = match[0]
        if re.fullmatch(r"\(?(?!GH-|www\.)[A-Za-z0-9][A-Za-z0-9.,;'%^=+-]*\)?|[>=]", word, re.IGNORECASE):
            return word
        ticks = "`" * (_most_backticks(word) + 1)
        return f"{ticks} {word} {ticks}" if "`" in word else f"`{word}`"

    return re.sub(r"\S*[^\s.,:;]", code, printable(" ".join(text.split())))


def cell(text: str) -> str:
    """Escape text for a cell of a Markdown table."""
    return plain(text).replace("|", "\\|")


def fenced(text: str, language: str = "text") -> str:
    """Return a Markdown code block that nothing in `text` can end."""
    fence = "`" * max(3, _most_backticks(text) + 1)
    return f"{fence}{language}\n{printable(text.strip())}\n{fence}"
