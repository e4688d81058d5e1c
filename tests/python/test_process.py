"""Life in a Python process: threads, forks, signals, descriptors and memory."""

import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
from networks import Net, unet
from reference import random_image

import tilewise as tw

PRELUDE = """
import re, sys, numpy as np, tilewise as tw
from tilewise import augment as aug
def mib(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
def from_now():
    open("/proc/self/clear_refs", "w").write("5")
    before = mib("VmRSS")
    return lambda: mib("VmHWM") - before
"""


def in_fresh_python(code, *arguments):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_call_on_a_large_image_frees_what_a_small_one_left(tmp_path):
    unet(width=64, depth=1).save(tmp_path / "net.onnx")
    code = """
        model = tw.Model(sys.argv[1])
        model(np.zeros((1024, 1024, 3), np.float32)).numpy()
        warm = mib("VmRSS")
        model(np.zeros((1024, 1040, 3), np.float32)).crop((8, 8)).numpy()
        print(warm - mib("VmRSS"))
    """
    assert float(in_fresh_python(code, tmp_path / "net.onnx")) > 5


def endless():
    return tw.asarray(random_image(0, (64, 64))).pad(2**19, border="wrap").blur(30)


@pytest.mark.parametrize(
    "work",
    [
        lambda: endless().normalize("standard")[:2, :2].numpy(),
        lambda: endless().save("endless.tif"),
        lambda: next(endless().normalize("standard").tiles()),
        lambda: next(iter(tw.Loader([endless().normalize("standard")[:2, :2]]))),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_ctrl_c_from_another_thread_stops_a_run_and_leaves_nothing(work):
    """The timer's thread can only run if the GIL is released."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            work()
    finally:
        signal.signal(signal.SIGINT, before)
    assert not list(Path().iterdir())


def patch_of(arguments):
    slide, i = arguments
    return slide.rotate(10 * i).reinhard()[700:1000, 1400:1700].numpy()


def inherited_patch(i):
    return patch_of((INHERITED, i))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_used_slide_serves_threads_forks_and_spawns(sparse_slide):
    global INHERITED
    slide = INHERITED = tw.open(sparse_slide[0])
    tasks = [(slide, i) for i in range(4)]
    expected = [patch_of(task) for task in tasks]
    with ThreadPoolExecutor(4) as threads:
        busy = threads.map(patch_of, tasks * 2)
        with multiprocessing.get_context("fork").Pool(4) as forks:
            np.testing.assert_equal(forks.map_async(inherited_patch, range(4)).get(100), expected)
        np.testing.assert_equal(list(busy), expected * 2)
    with multiprocessing.get_context("spawn").Pool(1) as spawns:
        np.testing.assert_equal(spawns.map(patch_of, tasks), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_does_not_wait_for_its_parents_threads():
    net = Net(3)
    net.conv("x", 3, 4)
    net.save()
    image = random_image(1, (4000, 200, 3))
    tifffile.imwrite("in.tif", image, tile=(256, 256), compression="zlib", photometric="rgb")
    result = tw.load_model("net.onnx")(tw.open("in.tif").rotate(3), normalize="unit")
    count = len(list(result.tiles(64, threads=8)))
    tiles = result.tiles(64, threads=8)
    next(tiles)

    def go_on():
        """It can go on only if no task was unfinished at the fork."""
        try:
            outcome = len(list(tiles))
        except ValueError as error:
            outcome = error.problem
        assert outcome in (count - 1, "this run began before the process forked")

    child = multiprocessing.get_context("fork").Process(target=go_on)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_thousands_of_slides_share_few_descriptors_and_one_cache():
    tifffile.imwrite("0.tif", random_image(1, (256, 256, 3)), tile=(256, 256), photometric="rgb")
    for i in range(1, 3000):
        os.link("0.tif", f"{i}.tif")
    added = in_fresh_python("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        slides = [tw.open(f"{i}.tif") for i in range(3000)]
        expected = slides[0].numpy()
        loader = tw.Loader(slides, batch_size=4, memory="40M")
        peak = from_now()
        assert sum((batch["image"] == expected).all() for batch in loader) == 750
        assert all((slide[:9, :9].numpy() == expected[:9, :9]).all() for slide in slides)
        print(peak())
    """)
    assert float(added) < 40


def test_a_file_that_changed_while_it_was_closed_is_refused():
    np.save("a.npy", random_image(2, (4, 4)))
    opened = [tw.open("a.npy") for _ in range(100)]
    np.save("a.npy", random_image(3, (9, 9)))
    with pytest.raises(OSError, match=r"a\.npy.*changed"):
        opened[0].numpy()


def test_a_slow_consumer_does_not_let_the_loader_outgrow_its_budget(sparse_slide):
    added = in_fresh_python(
        """
        import time
        pipeline = aug.Compose([aug.Rotate(), aug.Macenko(), aug.Blur(), aug.Normalize()])
        loader = tw.Loader(sys.argv[1:], augment=pipeline, patch=256, length=160, batch_size=8,
                           memory="64M", threads=8)
        peak = from_now()
        for batch in loader:
            del batch
            time.sleep(0.05)
        print(peak())
        """,
        sparse_slide[0],
    )
    assert float(added) < 64 + 6  # The batch in hand is the caller's.


def test_rotating_in_memory_adds_no_copy_of_either_array():
    added = in_fresh_python("""
        image, out = np.ones((2, 5000, 5000, 3), np.uint8)
        peak = from_now()
        tw.asarray(image[:, ::-1]).rotate(30).hue(0.1).numpy(out, memory="16M")
        print(peak())
    """)
    assert float(added) < 16


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_default_budget_is_shared_by_calls_and_divided_among_workers():
    import torch

    class Budgets:
        def __len__(self):
            return 1

        def __getitem__(self, _):
            return small.save(f"{os.getpid()}.npy", overwrite=True).memory_bytes

    small = tw.asarray(random_image(4, (4, 4)))
    alone = Budgets()[0]
    running = iter(tw.Loader([small] * 9))
    next(running)
    assert Budgets()[0] == pytest.approx(alone / 2, rel=0.1)
    running.close()
    assert Budgets()[0] == pytest.approx(alone, rel=0.1)
    workers = torch.utils.data.DataLoader(
        Budgets(), None, num_workers=2, multiprocessing_context="fork"
    )
    assert next(iter(workers)) == pytest.approx(alone / 2, rel=0.1)


def test_python_exits_cleanly_with_iterators_unfinished(sparse_slide):
    code = """
        batches = iter(tw.Loader([np.asarray(tw.open(sys.argv[1]))], patch=512, length=999))
        tiles = tw.open(sys.argv[1]).tiles()
        print(len(next(batches)), len(next(tiles)))
    """
    assert in_fresh_python(code, sparse_slide[0]) == "4 2\n"
