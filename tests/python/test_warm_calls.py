"""A model keeps plans and prepared weights between calls on small images."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from networks import assert_exact, unet, whole_array
from reference import random_image

import tilewise as tw


@pytest.fixture
def path(tmp_path):
    unet(width=32, depth=1).save(tmp_path / "net.onnx")
    return tmp_path / "net.onnx"


def test_calls_do_not_depend_on_those_before_them(path):
    model = tw.Model(path)
    calls = [
        (random_image(seed, (*shape, 3), np.float32), options, resources)
        for seed, shape in enumerate([(40, 60), (40, 60), (60, 40), (120, 90)])
        for options in ({}, {"tta": True}, {"activation": "sigmoid"})
        for resources in ({}, {"threads": 1, "memory": "24M"})
    ]
    order = np.random.default_rng(0).permutation(2 * len(calls)) % len(calls)
    for image, options, resources in (calls[i] for i in order):
        fresh = tw.Model(path)(image, **options).numpy(**resources)
        np.testing.assert_array_equal(model(image, **options).numpy(**resources), fresh)


def test_threads_share_a_model(path):
    model = tw.Model(path)
    images = [random_image(seed, (48, 64, 3), np.float32) for seed in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda image: model(image).numpy(memory="64M"), images))
    for image, result in zip(images, results, strict=True):
        assert_exact(result, whole_array(image, path))
