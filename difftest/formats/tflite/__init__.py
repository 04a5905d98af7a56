"""Reads and writes TFLite flatbuffers, without TensorFlow."""
