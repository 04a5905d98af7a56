"""ONNX in QDQ form."""
