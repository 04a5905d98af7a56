"""Reads OpenVINO's IR. OpenVINO itself parses it, in a worker: see adapters/openvino/ir_dump.py."""
