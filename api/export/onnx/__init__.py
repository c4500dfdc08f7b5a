"""A graph as an ONNX model. Importing this package needs the `onnx` extra."""

from varjit.export.onnx.model import write_model

__all__ = ["write_model"]
