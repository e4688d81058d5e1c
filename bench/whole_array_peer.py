"""Runs a model on a whole array, and prints the mean seconds of a warm call.

Usage: whole_array_peer.py onnxruntime|openvino|openvino-default MODEL.onnx IN.npy OUT.npy SECONDS

Calls go on for SECONDS, so that they meet as much of the machine's noise as tilewise's run does.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.measure import CORES

Tensor = NDArray[Any]


def onnxruntime_session(model: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def on_onnxruntime(model: str, image: Tensor) -> Callable[[], Tensor]:
    session = onnxruntime_session(model)
    feed = {session.get_inputs()[0].name: image}
    return lambda: np.asarray(session.run(None, feed)[0])


def on_openvino(model: str, image: Tensor, is_exact: bool = True) -> Callable[[], Tensor]:
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape(list(image.shape))
    settings = {"INFERENCE_NUM_THREADS": CORES} | (
        {"INFERENCE_PRECISION_HINT": "f32"} if is_exact else {}
    )
    request = core.compile_model(network, "CPU", settings).create_infer_request()
    return lambda: np.asarray(request.infer([image], share_inputs=True, share_outputs=True)[0])


def main(engine: str, model: str, source: str, target: str, seconds: str) -> None:
    image = np.moveaxis(np.load(source), -1, 0)[None]
    image = np.ascontiguousarray(image / np.float32(255) if image.dtype == np.uint8 else image)
    call = (
        on_onnxruntime(model, image)
        if engine == "onnxruntime"
        else on_openvino(model, image, engine == "openvino")
    )
    for _ in range(2):  # ONNX Runtime's memory plan settles on the second call.
        output = call()
    start, calls = time.perf_counter(), 0
    while calls == 0 or time.perf_counter() - start < float(seconds):
        output = call()
        calls += 1
    print((time.perf_counter() - start) / calls)
    np.save(target, np.moveaxis(output[0], 0, -1))


if __name__ == "__main__":
    main(*sys.argv[1:])
