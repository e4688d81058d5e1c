"""Runs a model on a whole array, and prints the mean seconds of a warm call.

Usage: onnxruntime_peer.py MODEL.onnx IN.npy OUT.npy
"""

import os
import sys
import time

import numpy as np
import onnxruntime

# Together these take about as long as tilewise's run, and so meet as much of the machine's noise.
CALLS = 6


def main(model: str, source: str, target: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    image = np.load(source).transpose(2, 0, 1)[None] / np.float32(255)
    feed = {session.get_inputs()[0].name: np.ascontiguousarray(image)}
    for _ in range(2):  # Its memory plan settles on the second call.
        session.run(None, feed)
    start = time.perf_counter()
    for _ in range(CALLS):
        output = session.run(None, feed)[0]
    print((time.perf_counter() - start) / CALLS)
    np.save(target, output[0].transpose(1, 2, 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
