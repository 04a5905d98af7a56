"""OpenVINO IR. OpenVINO itself parses it, in a worker: see adapters/runners/ir_dump.py."""
