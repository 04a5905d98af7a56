"""A simulated board, which stays alive between cases: the emulator behind a .tflite reader.

It takes a hardware profile and faults as JSON. The file `fate` may list, by the number of the call, what befalls it.
With "chance" there, that share of all results is wrong. With "after", a result is wrong if the model before had that
operator and this one has not.
"""

import json
import random
import sys
import time
from pathlib import Path

import msgspec
import numpy as np

from difftest.formats.model import Shapes
from difftest.formats.tflite.reader import read
from difftest.npu.compiler import compile_graph
from difftest.npu.hardware import Hardware
from difftest.results.errors import Unsupported

hardware, faults = msgspec.json.decode(sys.argv[1], type=Hardware), json.loads(sys.argv[2])
fate = json.loads(Path("fate").read_text()) if Path("fate").exists() else {}
last_ops = []


def answer(model, inputs, outputs):
    with open("calls", "a") as calls:
        calls.write(".")
        event, luck = fate.get(str(calls.tell())), random.Random(calls.tell()).random()
    if event in ("wedged", "down", "garbage"):
        Path(event).write_text(str(time.time() + 2))
    if event == "hang" or Path("wedged").exists():  # only a reset ends that
        time.sleep(600)
    state = next(
        (s for s in ("down", "garbage") if Path(s).exists() and time.time() < float(Path(s).read_text())), None
    )
    if state == "down":
        print("no route to the board")
        return 1
    try:
        graph = read(Path(model).read_bytes(), Shapes()).graph
        results = compile_graph(graph, hardware, faults).run(dict(np.load(inputs)))
    except Unsupported as reason:
        print(reason)
        return 10
    if luck < fate.get("chance", 0) or (fate.get("after") in last_ops and fate["after"] not in graph.ops):
        results = {name: values ^ np.array(64, values.dtype) for name, values in results.items()}
    last_ops[:] = graph.ops
    np.savez(outputs, **{name: results[name] * (state != "garbage") for name in graph.outputs})
    return 0


for line in sys.stdin:
    print("difftest:", answer(*line.rstrip("\n").split("\t")), flush=True)
