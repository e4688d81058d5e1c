"""Times one peer, and prints JSON with the `seconds` of each round.

Usage: python -m bench.gpu.peers FUNCTION ARGUMENT...
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

ROUNDS = 3
WIDTHS = (32, 64, 128, 256, 512)
HALO = 96  # The U-Net's receptive field reaches 94 pixels, and tiles begin at multiples of 16.
TILES = ((1024, 16384), (2048, 8192), (4096, 4096))
CORES = len(os.sched_getaffinity(0))

Found = dict[str, Any]
Pixels = NDArray[np.uint8]


def rounds_of(work: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    seconds = []
    for _ in range(rounds):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return seconds


def fastest(trials: list[Found]) -> Found:
    return min(trials, key=lambda trial: float(min(trial["seconds"]) / trial.get("pixels", 1)))


def rotate(side: str) -> Found:
    """From host memory to host memory, with both whole images on the GPU."""
    import cupy
    from cupyx.scipy import ndimage

    image = np.ones((int(side), int(side), 3), np.uint8)

    def work() -> None:
        ndimage.rotate(cupy.asarray(image), 30, reshape=False, order=1).get(out=image)

    return {"seconds": rounds_of(work, 2)}


def pytorch(precision: str) -> Any:
    import torch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = precision == "tf32"
    return torch


def unet(torch: Any, dtype: Any) -> Callable[[Any], Any]:
    """As unet_model.py has it, with its batch norms folded."""
    nn = torch.nn

    def placed(module: Any) -> Any:
        for name, values in module.named_parameters():
            if name.endswith("weight"):
                nn.init.kaiming_normal_(values)
        return module.to("cuda", dtype, memory_format=torch.channels_last)

    def pair(ins: int, width: int) -> Any:
        layers = [nn.Conv2d(count, width, 3, padding=1) for count in (ins, width)]
        return placed(nn.Sequential(layers[0], nn.ReLU(True), layers[1], nn.ReLU(True)))

    down = [pair(ins, width) for ins, width in zip((3, *WIDTHS), WIDTHS, strict=False)]
    up = [(placed(nn.ConvTranspose2d(2 * w, w, 2, 2)), pair(2 * w, w)) for w in WIDTHS[:-1]]
    head = placed(nn.Conv2d(WIDTHS[0], 2, 1))

    def level(x: Any, depth: int) -> Any:
        x = down[depth](x)
        if depth == len(up):
            return x
        high = up[depth][0](level(nn.functional.max_pool2d(x, 2), depth + 1))
        return up[depth][1](torch.cat([x, high], 1))

    return lambda image: head(level(image, 0))


class SlideReader:
    """Decodes a TIFF's JPEG tiles with OpenCV's libjpeg-turbo, on all cores."""

    def __init__(self, path: str) -> None:
        import tifffile

        self.file = tifffile.TiffFile(path)
        self.page: Any = self.file.pages[0]
        self.pool = ThreadPoolExecutor(CORES)

    def read(self, out: Pixels) -> Iterator[int]:
        """Yields how many rows are complete, while the rest are decoded."""
        import cv2

        page, (height, width) = self.page, self.page.tile
        across = -(-out.shape[1] // width)

        def decode(i: int) -> int:
            data = os.pread(
                self.file.filehandle.fileno(), page.databytecounts[i], page.dataoffsets[i]
            )
            data = page.jpegtables[:-2] + data[2:] if page.jpegtables else data
            y, x = i // across * height, i % across * width
            place = out[y : y + height, x : x + width]
            tile: Any = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
            place[:] = tile[: place.shape[0], : place.shape[1]]
            return int(y + height if (i + 1) % across == 0 else y)

        return self.pool.map(decode, range(len(page.dataoffsets)))


def infer(path: str, precision: str, mask_path: str | None = None) -> Found:
    """Runs the U-Net in tiles, from pinned memory to pinned memory, copying on other streams.

    With `mask_path`, it also decodes the slide as it goes, and writes the labels there.
    """
    import tifffile

    torch = pytorch(precision)
    dtype = torch.half if precision == "fp16" else torch.float
    network, slide, copies = unet(torch, dtype), SlideReader(path), torch.cuda.Stream()
    height, width, _ = slide.page.shape
    image = torch.empty(slide.page.shape, dtype=torch.uint8, pin_memory=True)
    mask = torch.empty((height, width), dtype=torch.uint8, pin_memory=True)
    list(slide.read(image.numpy()))

    def band(y: int, rows: int, columns: int) -> Any:
        top = max(y - HALO, 0)
        with torch.cuda.stream(copies):
            pixels = image[top : y + rows + HALO].to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(copies)
        pixels.record_stream(torch.cuda.current_stream())
        labels = torch.empty(mask[y : y + rows].shape, dtype=torch.uint8, device="cuda")
        for x in range(0, width, columns):
            left = max(x - HALO, 0)
            tile = pixels[None, :, left : x + columns + HALO].permute(0, 3, 1, 2)
            scores = network(tile.to(dtype, memory_format=torch.channels_last).div_(255))
            inner = scores[0, :, y - top :, x - left :][:, :rows, :columns]
            labels[:, x : x + columns] = inner.argmax(0)
        mask[y : y + rows].copy_(labels, non_blocking=True)
        return torch.cuda.current_stream().record_event()

    def mask_tiles(done: list[Any], rows: int) -> Iterator[Pixels]:
        for y in range(0, height, 512):
            done[y // rows].synchronize()
            yield from (mask[y : y + 512, x : x + 512].numpy() for x in range(0, width, 512))

    def work(rows: int, columns: int) -> None:
        decoded = slide.read(image.numpy()) if mask_path else iter([height])
        ready, done = 0, []
        for y in range(0, height, rows):
            while ready < min(y + rows + HALO, height):
                ready = next(decoded)
            done.append(band(y, rows, columns))
        if mask_path:
            options: Any = {"compression": "zlib", "compressionargs": {"level": 1}}
            options |= {"shape": (height, width), "dtype": np.uint8, "tile": (512, 512)}
            tifffile.imwrite(mask_path, mask_tiles(done, rows), maxworkers=CORES, **options)
        torch.cuda.synchronize()

    # cuDNN's benchmark mode takes seconds for each shape of tile in float32.
    tiles = TILES if precision == "fp16" else TILES[1:2]
    with torch.inference_mode():
        return fastest([{"tile": t, "seconds": rounds_of(lambda t=t: work(*t))} for t in tiles])  # type: ignore[misc]


def train(precision: str) -> Found:
    """ResNet-18 with frozen batch norm, on an image that is on the GPU already."""
    import torchvision

    torch = pytorch(precision)
    network = torchvision.models.resnet18(num_classes=2).eval().cuda()
    optimizer = torch.optim.Adam(network.parameters(), fused=True)
    label = torch.tensor([1], device="cuda")

    def trial(side: int, layout: Any) -> Found:
        network.to(memory_format=layout)
        optimizer.state.clear()
        image = torch.rand(1, 3, side, side, device="cuda").contiguous(memory_format=layout)

        def work() -> None:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(image), label).backward()
            optimizer.step()
            torch.cuda.synchronize()

        return {"pixels": side**2, "layout": str(layout), "seconds": rounds_of(work, 5)}

    layout = torch.channels_last if precision == "tf32" else torch.contiguous_format
    return fastest([trial(side, layout) for side in (2048, 4096)])


def on_cpu(model: str) -> Found:
    """ONNX Runtime on a whole array, at its best size."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def trial(side: int) -> Found:
        image = np.random.default_rng(0).random((1, 3, side, side), np.float32)
        return {
            "pixels": side**2,
            "seconds": rounds_of(lambda: session.run(None, {"image": image})),
        }

    return fastest([trial(side) for side in (512, 1024)])


if __name__ == "__main__":
    peers: dict[str, Callable[..., Found]] = {f.__name__: f for f in (rotate, infer, train, on_cpu)}
    print(json.dumps(peers[sys.argv[1]](*sys.argv[2:])))
