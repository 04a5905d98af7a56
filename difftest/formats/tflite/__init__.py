"""TFLite flatbuffers, without TensorFlow."""
