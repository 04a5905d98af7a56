"""Runs a board's script as a persistent command, in a fork for each case. That spares it the imports."""

import os
import runpy
import sys
import traceback

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx  # noqa: F401
import onnxruntime  # noqa: F401

script = sys.argv[1]
for line in sys.stdin:
    if (child := os.fork()) == 0:
        sys.argv, status = [script, *line.rstrip("\n").split("\t")], 0
        try:
            runpy.run_path(script)
        except SystemExit as request:
            status = request.code or 0
        except Exception:
            traceback.print_exc()
            status = 1
        sys.stdout.flush()
        os._exit(status)
    print("difftest:", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
