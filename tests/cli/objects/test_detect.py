import json
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import rasters
from detectors import SIDE, WINDOW, convolutional_detector, detector, scene
from networks import Net
from PIL import Image
from scipy.spatial import KDTree
from shapely.geometry import shape


def sorted_rows(rows):
    rows = np.asarray(rows, float)
    return rows[np.lexsort(rows[:, :2].round(2).T)]


def assert_found(squares, path="out.csv"):
    table = pd.read_csv(path)
    assert table["id"].tolist() == list(range(1, len(squares) + 1))
    found = table[["centre_x", "centre_y", "class", "score"]]
    np.testing.assert_allclose(sorted_rows(found), sorted_rows(squares), atol=1e-3)
    return table


@pytest.mark.parametrize("head", ["yolov5", "yolov8", "nms-free"])
@pytest.mark.parametrize("size", [(333, 517), (70, 200)])
def test_each_square_is_found_once_and_whole(tilewise, head, size):
    detector(head)
    image, squares = scene(0, size)
    np.save("in.npy", image)
    assert tilewise("detect net.onnx in.npy out.csv")["objects"] == len(squares)
    table = assert_found(squares)
    np.testing.assert_allclose(table[["width", "height"]], SIDE)
    command = "detect net.onnx in.npy strict.csv --score 0.7"
    tilewise(command, f"--memory {tilewise.least_mib(command)}M")
    assert_found(squares[squares[:, 3] > 0.7], "strict.csv")


@pytest.mark.parametrize("head", ["obb", "nms-free-obb"])
def test_oriented_boxes_keep_their_angle(tilewise, head):
    detector(head, 0.5, task="obb")
    image, squares = scene(1, (300, 280))
    np.save("in.npy", image)
    tilewise("detect net.onnx in.npy out.csv")
    table = assert_found(squares)
    np.testing.assert_allclose(
        table[["width", "height", "angle"]],
        [[SIDE, SIDE / 2, np.degrees(0.5)]] * len(table),
        atol=1e-2,
    )


def test_boxes_of_a_rotated_image_have_an_angle(tilewise):
    detector("yolov8")
    np.save("in.npy", scene(3, (150, 150))[0])
    tilewise("detect net.onnx in.npy turned.csv --rotate 5 --score 0.1")
    np.testing.assert_allclose(np.abs(pd.read_csv("turned.csv")["angle"]).mean(), 5, atol=0.1)
    tilewise("detect net.onnx in.npy out.csv")
    assert "angle" not in pd.read_csv("out.csv")


def test_geojson_is_on_the_map_and_coco_in_pixels(tilewise):
    detector("yolov8", names="{0: 'ship', 1: \"o'clock\", 2: '=1+1'}")
    image, squares = scene(2, (200, 260))
    rasters.write("in.tif", image.transpose(2, 0, 1), **rasters.UTM)
    tilewise("detect net.onnx in.tif out.geojson")
    collection = json.loads(Path("out.geojson").read_text())
    assert "32633" in collection["crs"]["properties"]["name"]
    boxes = [shape(feature["geometry"]) for feature in collection["features"]]
    assert all(box.exterior.is_ccw and box.area == pytest.approx(100 * SIDE**2) for box in boxes)
    places = [rasters.GRID @ tuple(square[:2]) for square in squares]
    np.testing.assert_allclose(
        sorted_rows([box.centroid.coords[0] for box in boxes]), sorted_rows(places)
    )
    names = {feature["properties"]["classification"]["name"] for feature in collection["features"]}
    assert names == {"ship", "o'clock", "=1+1"}

    tilewise("detect net.onnx in.tif out.json")
    coco = json.loads(Path("out.json").read_text())
    assert coco["images"] == [{"id": 1, "file_name": "in.tif", "width": 260, "height": 200}]
    assert coco["categories"][0] == {"id": 0, "name": "ship"}
    rows = [
        (*np.add(box["bbox"][:2], SIDE / 2), box["category_id"], box["score"])
        for box in coco["annotations"]
    ]
    np.testing.assert_allclose(sorted_rows(rows), sorted_rows(squares), atol=1e-3)

    Path("names.txt").write_bytes(b"\xef\xbb\xbfa\r\nb\r\n-c\r\n\r\n")
    tilewise("detect net.onnx in.tif out.csv --pixels --names names.txt --crop 0,0,260,150")
    table = pd.read_csv("out.csv")
    assert set(table["class"]) == {"a", "b", "'-c"}
    assert set(table["centre_x"]) <= set(squares[:, 0])


def test_boxes_of_one_window_stay_apart(tilewise):
    detector("yolov8")
    image = np.zeros((128, 230, 3), np.uint8)
    image[60, 110, 0], image[60, 118, 0] = 255, 204  # Both windows see both, which share 60%.
    np.save("in.npy", image)
    tilewise("detect net.onnx in.npy out.csv")
    assert_found([(110.5, 60.5, 0, 1), (118.5, 60.5, 0, 0.8)])


@pytest.mark.parametrize("kind", ["fixed", "dynamic", "foreign middle", "batch of two", "float16"])
def test_the_executor_runs_a_detectors_convolutions(tilewise, kind):
    convolutional_detector(kind)
    image = np.random.default_rng(0).integers(0, 256, (2 * WINDOW, 3 * WINDOW, 3), np.uint8)
    np.save("in.npy", image)
    session = onnxruntime.InferenceSession("float32.onnx")
    expected = []
    for top, left in np.ndindex(2, 3):
        window = image[top * WINDOW :, left * WINDOW :][:WINDOW, :WINDOW] / np.float32(255)
        batch = [window.transpose(2, 0, 1)] * (2 if kind == "batch of two" else 1)
        rows = session.run(None, {"x": np.stack(batch)})[0][0].T
        low, high = (np.clip(rows[:, :2] + side * rows[:, 2:4] / 2, 0, WINDOW) for side in (-1, 1))
        corner = np.array([left, top]) * WINDOW
        expected += np.column_stack([low + corner, high + corner, rows[:, 4:].max(1)]).tolist()

    command = f"detect net.onnx in.npy out.csv --window {WINDOW} --overlap 0 --iou 1 --score 0"
    for flags in ("--threads 2", f"--memory {tilewise.least_mib(command)}M"):
        tilewise(command, flags, "--trace trace.json --overwrite")
        table = pd.read_csv("out.csv")
        found = table[["box_min_x", "box_min_y", "box_max_x", "box_max_y", "score"]].to_numpy()
        scale = (1, 1, 1, 1, WINDOW)
        distances, _ = KDTree(found * scale).query(np.multiply(expected, scale))
        assert len(found) == len(expected)
        assert distances.max() < (0.5 if kind == "float16" else 1e-2)
        assert "Conv_" in Path("trace.json").read_text()


def test_fastestdet_gives_its_authors_boxes(tilewise, data):
    model = data / "models/fastestdet/FastestDet.onnx"
    picture = Image.open(data / "tonic/imagenet/african_elephants.jpg").resize((352, 352))
    np.save("in.npy", rgb := np.asarray(picture))
    tilewise("detect", model, "in.npy out.csv --names", model.with_name("coco.names"))
    table = pd.read_csv("out.csv").sort_values("score", ascending=False)
    bgr = rgb[..., ::-1].transpose(2, 0, 1)[None].astype(np.float32) / 255
    cells = onnxruntime.InferenceSession(model).run(None, {"input.1": bgr})[0][0]
    scores = cells[0] ** 0.6 * cells[5:].max(0) ** 0.4
    y, x = np.unravel_index(scores.argmax(), scores.shape)
    centre = 16 * (np.array([x, y]) + np.tanh(cells[1:3, y, x]))
    half = 176 / (1 + np.exp(-cells[3:5, y, x]))
    best = table.iloc[0]
    assert best["class"] == "elephant"
    assert best["score"] == pytest.approx(scores.max(), abs=1e-4)
    box = best[["box_min_x", "box_min_y", "box_max_x", "box_max_y"]].astype(float)
    np.testing.assert_allclose(
        box, np.clip([*(centre - half), *(centre + half)], 0, 352), atol=0.05
    )


def test_what_is_no_detector_is_refused(tilewise):
    np.save("in.npy", scene(3, (200, 200))[0])
    np.save("deep.npy", np.zeros((200, 200, 3), np.uint16))
    detector("obb", 2.5)
    for arguments, words in [
        ("in.npy out.csv", "scores outside 0 to 1"),
        ("in.npy out.csv --head fastestdet", "its shape"),
        ("in.npy out.csv --head obb --classes a,b", "has 3"),
        ("in.npy out.csv --head obb --window 256", "only the size 128"),
        ("in.npy out.txt", ".geojson"),
        ("deep.npy out.csv", "--normalize"),
    ]:
        assert words in tilewise.fails("detect net.onnx", arguments, status=2), arguments
    net = Net(3)
    net.conv("x", 3, 8)
    net.save()
    assert "not that of" in tilewise.fails("detect net.onnx in.npy out.csv --window 64", status=2)
