"""A model as one ONNX file, traced from the very code that predicts."""

from lightning_bsbs.export.file import export

__all__ = ["export"]
