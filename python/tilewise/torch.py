"""Exports PyTorch modules for tilewise, and trains them within a memory budget.

It needs the packages torch and onnx.
"""

from tilewise._export import export
from tilewise._streamed import Streamed

__all__ = ["Streamed", "export"]
