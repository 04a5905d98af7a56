"""The short script of a ticket or an exported test. It embeds the model, and prints expected and actual values."""

import base64
import math
import zlib

import numpy as np

from difftest.adapters.titles import MEMORY_CORRUPTION
from difftest.artifacts.folder import Evidence, standalone
from difftest.artifacts.private_settings import settings_of, shareable
from difftest.artifacts.rendering import templates
from difftest.bugs.titles import title_of
from difftest.graph import Array
from difftest.results.status import Kind
from difftest.store.finding import Finding

_MOST_ELEMENTS = 4096
"""With more inputs and outputs than this, values that are written out would no longer be readable."""

_NO_TELEMETRY = {
    "onnxruntime": {"ORT_DISABLE_TELEMETRY": "1"},
    "openvino": {"OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true"},
}

_START_SECONDS = 60


def script(finding: Finding, evidence: Evidence, as_test: bool = False) -> str:
    """Return a script that needs no other file. Where a short one will not do, it is repro.py with its data inside.

    That is so for a target without a script template or with private settings, for an intermittent failure, for a
    large case, and for one with outputs that have no bounds.
    """
    target, case = evidence.target, evidence.case
    template, settings = target.definition.script_template(), settings_of(target, case.graph)
    elements = sum(values.size for values in (*case.inputs.values(), *evidence.expected.values()))
    is_private = settings.options_to_find or settings.variables_to_find
    is_judged = set(evidence.expected) >= set(case.graph.outputs)
    if template is None or is_private or finding.rate or elements > _MOST_ELEMENTS or not is_judged:
        return standalone(finding, evidence, as_test)
    ((format, model),) = evidence.models.items()
    forced = None if settings.options.get("defaults") else target.definition.forced_setting()
    imports, _, run = (
        templates()
        .from_string("{% autoescape false %}" + template.read_text("utf-8") + "{% endautoescape %}")
        .render(
            options=settings.options,
            format=format,
            adapter=target.definition.adapter,
            forced={forced.key: forced.value} if forced else {},
        )
        .partition("\n\n\n")
    )
    repeats = 50 if finding.title == MEMORY_CORRUPTION and not target.capabilities.compiles_apart else 1
    inputs = [{name: _array(case.inputs[name][i]) for name in case.graph.inputs} for i in range(case.samples)]
    return (
        templates()
        .get_template("script.py.j2")
        .render(
            title=title_of(shareable(finding, target)),
            environment=_NO_TELEMETRY.get(target.package, {}) | settings.environment,
            imports=imports,
            model=base64.b64encode(zlib.compress(model, 9)).decode(),
            inputs=[_dictionary(sample) for sample in inputs],
            expected=_dictionary({name: _expectation(evidence, name) for name in case.graph.outputs}),
            run=run.strip(),
            repeats=repeats,
            is_invalid=bool(finding.defect),
            must_refuse=finding.kind == Kind.ACCEPTED_INVALID,
            is_unbounded=any(np.isposinf(legal.hi).any() for legal in evidence.bounds.values()),
            as_test=as_test,
            timeout=math.ceil(_START_SECONDS + target.definition.timeout),
        )
    )


def _dictionary(sources: dict[str, str]) -> str:
    return "{" + ", ".join(f"{name!r}: {source}" for name, source in sources.items()) + "}"


def _literal(values: Array) -> str:
    return repr(values.tolist()).replace("inf", "np.inf").replace("nan", "np.nan")


def _array(values: Array) -> str:
    return f"np.array({_literal(values)}, np.{values.dtype.name})"


def _expectation(evidence: Evidence, name: str) -> str:
    expected, legal = evidence.expected[name], evidence.bounds[name]
    ends = [np.asarray(end) for end in (legal.lo, legal.hi)]
    if expected.dtype.kind != "f" and all(np.isfinite(end).all() for end in ends):
        ends = [np.ceil(ends[0]).astype(np.int64), np.floor(ends[1]).astype(np.int64)]
    return f"({_array(expected)}, {_literal(ends[0])}, {_literal(ends[1])})"
