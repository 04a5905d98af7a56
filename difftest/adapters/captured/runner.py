"""Stands for a device whose outputs were captured elsewhere."""

from __future__ import annotations

import os
from typing import Any

import numpy as np


class NotCaptured(Exception):
    status = "down"


def load(model: bytes, options: dict[str, Any], outputs: list[str]) -> Any:
    if "OUTPUTS" not in os.environ:
        raise NotCaptured("run the model on inputs.npz on the device, and set OUTPUTS to an .npz with what it gives")
    # By the member's full name, since np.load would give a tensor named "x.npy" the values of "x".
    return lambda inputs: [np.load(os.environ["OUTPUTS"])[name + ".npy"] for name in outputs]
