"""Writes ONNX files."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from tilewise_apps.basics import Array, blaming


def write_graph(text: str, path: Path, **constants: Array) -> None:
    model = parser.parse_model('<ir_version: 9, opset_import: ["" : 18]>' + text)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in constants.items())
    onnx.save(model, path)


def lookup_of_text(words: str, path: Path) -> None:
    graph = "about (int64[1] index) => (string[1] about) { about = Gather(texts, index) }"
    write_graph(graph, path, texts=np.array([words], object))


def export(
    module: Any, forward: Any, path: Path, outputs: list[str], free_sides: int, **examples: Any
) -> None:
    """Exports `forward`, which calls the PyTorch module, with a dynamic batch dimension."""
    import torch

    class Whole(torch.nn.Module):  # type: ignore[misc]  # The linter has no PyTorch.
        def __init__(self) -> None:
            super().__init__()
            self.module = module

        def forward(self, *inputs: Any) -> Any:
            return forward(*inputs)

    free = [
        dict.fromkeys(range(x.ndim)[:free_sides], torch.export.Dim.AUTO) for x in examples.values()
    ]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with (
        blaming(type(module).__name__, "choose another model", torch.onnx.OnnxExporterError),
        warnings.catch_warnings(action="ignore"),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        torch.onnx.export(
            Whole().eval(),
            tuple(examples.values()),
            path,
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=(tuple(free),),
            external_data=False,
            dynamo=True,
        )
