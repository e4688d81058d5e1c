import numpy as np
import pandas as pd
from PIL import Image


def test_the_demo_segments_a_slide_several_times_its_budget(tilewise):
    report = tilewise("demo")
    assert np.prod(report["shape"]) * 3 > 4 * report["memory_bytes"]

    # The mask's glass lies where the turned slide is pale.
    slide = Image.open("tilewise-demo/slide.png").rotate(30, fillcolor="white")
    pale = np.asarray(slide)[..., 1] > 220
    unlabelled = np.asarray(Image.open("tilewise-demo/mask.png")).max(axis=2) < 100
    assert 0.2 < pale.mean() < 0.8
    assert (pale == unlabelled).mean() > 0.98

    nuclei = pd.read_csv("tilewise-demo/nuclei.csv")
    assert len(nuclei) > 10000
    assert 4**2 * np.pi < nuclei["pixels"].median() < 8.5**2 * np.pi
    assert set(nuclei["class"]) == {"nucleus"}
