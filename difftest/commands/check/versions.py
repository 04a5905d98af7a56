"""The user's own file, and the copies of it that `check` needs in order to judge it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from difftest.adapters.target import Target
from difftest.execution.prepared import PreparedCase
from difftest.graph import Case
from difftest.models.calibration import with_integer_biases
from difftest.models.opening import OpenedModel, calibrated, open_model
from difftest.models.scope import is_float_model


@dataclass(frozen=True)
class ModelVersions:
    """Three versions of the user's model. For a quantized file that runs on its own shapes, they are one object."""

    untouched: PreparedCase
    """The file as it is."""

    shaped: PreparedCase
    """The model with the input shapes that the user asked for."""

    judged: PreparedCase
    """The model that is judged by bounds: `shaped`, or a quantized copy of it if it is float."""

    copy: str = ""
    """How `judged` differs from the file, in words. It is empty if they are the same."""

    left_out: tuple[str, ...] = ()
    """The parts of the file that were not read, such as further subgraphs."""

    @property
    def is_float(self) -> bool:
        return self.judged is not self.shaped

    def for_target(self, target: Target) -> "ModelVersions":
        """Return the versions to use on this target.

        A target that gets a translation is judged on a copy with integer biases, unless it reads ONNX, which can
        express float ones.
        """
        if target.format == "onnx" or self.untouched.has_file_for(target) or self._with_integer_biases is None:
            return self
        copy = "a copy with its float biases rounded to integers"
        return replace(self, judged=self._with_integer_biases, copy=copy)

    @cached_property
    def _with_integer_biases(self) -> PreparedCase | None:
        """A copy of `judged` with its float biases rounded. None if it has none, or if there is no model file."""
        case = self.judged.case
        graph = with_integer_biases(case.graph)
        if graph is case.graph or not self.untouched.has_file:
            return None
        return PreparedCase(Case(graph, case.inputs))


def versions_of(opened: OpenedModel, path: Path, seed: int) -> ModelVersions:
    """Prepare the versions of the model that was opened from `path`."""
    model = opened.model
    shaped = PreparedCase(opened.case(seed), opened.files, model.source).with_default_settings(False)
    untouched = judged = shaped
    copy = ""
    if model.is_rewritten:
        original = open_model(path, None, {}, seed, any_shape=True)
        untouched = PreparedCase(original.case(seed), source=original.model.source)
        copy = "a copy with the given input shapes"
    if not model.is_stored_case and is_float_model(model):
        judged = PreparedCase(calibrated(model, shaped.case, seed)[1])
        copy = "a quantized copy"
    return ModelVersions(untouched, shaped, judged, copy, model.left_out)
