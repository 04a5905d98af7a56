"""Runs under NNSmith's own Python. Adapts NNSmith 0.1.0 to current onnx and torch, and times its loop alone."""

import functools
import json
import runpy
import sys
import time

import onnx
import torch

onnx._serialize = lambda model: model if isinstance(model, bytes) else model.SerializeToString()
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)


def time_the_loop(frame, event, argument):
    """Its entry point must run as __main__, so the loop is wrapped from a profile hook, which then removes itself."""
    if event == "call" and frame.f_code.co_qualname == "FuzzingLoop.run":
        sys.setprofile(None)
        started.extend((frame.f_locals["self"], time.process_time()))


started = []
sys.setprofile(time_the_loop)
runpy.run_module("nnsmith.cli.fuzz", run_name="__main__", alter_sys=True)
loop, began = started
print("\n" + json.dumps({"cases": loop.status.n_testcases, "cpu_seconds": time.process_time() - began}))
