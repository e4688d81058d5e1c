"""Classification, digits and faces, through a real server."""

import gzip
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont, ImageOps
from small_applications import classifier_of_colours, embedding_of_pixels

from tilewise_apps.gallery import Gallery, least_similarity

TURNED = 0x0112  # EXIF's orientation.


def test_photos_as_people_save_them(apps):
    classifier_of_colours()
    framed = ImageOps.expand(Image.new("RGB", (50, 50), "red"), (200, 0), "blue")
    photos = {
        "red.jpg": framed,
        "green.tif": Image.new("RGB", (9, 9), "lime").convert("CMYK"),
        "blue.gif": Image.new("RGB", (1, 9000), "blue").quantize(),
        "white.png": Image.new("RGBA", (30, 20)),
        "black.png": Image.fromarray(
            np.pad(np.full((40, 40), 900, np.uint16), 1, constant_values=60000)
        ),
    }
    for name, photo in photos.items():
        photo.save(name)
    for name, found in zip(photos, apps.findings("classify", *photos), strict=True):
        chances = [each["probability"] for each in found]
        assert found[0]["name"] == Path(name).stem
        assert len(found) == 5
        assert chances == sorted(chances, reverse=True)
        assert 0.9 < sum(chances) < 1


def test_a_bad_file_does_not_stop_the_rest(apps):
    classifier_of_colours()
    Image.new("RGB", (90, 90), "red").save("good.png")
    Path("cut.png").write_bytes(Path("good.png").read_bytes()[:60])
    status, printed, errors = apps.run("classify", "cut.png", "none.jpg", "good.png")
    assert status == 1
    assert printed.splitlines()[1].endswith("%  red")
    assert [line.split(": ")[2] for line in errors.splitlines()] == ["cut.png", "none.jpg"]


def drawn(digit, size, ink=255, paper=0, turn=0):
    image = Image.new("L", (2 * size, 2 * size), paper)
    ImageDraw.Draw(image).text((size / 3, size / 4), str(digit), ink, ImageFont.load_default(size))
    return image.rotate(turn, Image.Resampling.BILINEAR, fillcolor=paper)


@pytest.mark.parametrize("form", ["idx", "folders"])
def test_digits_are_learned_and_read(apps, form):
    random = np.random.default_rng(0)
    labels = np.uint8(random.permutation(300) % 10)
    images = [drawn(label, 20, turn=random.uniform(-9, 9)) for label in labels]
    Path("data").mkdir()
    if form == "idx":
        for name, values in [("images-idx3", np.array(images)), ("labels-idx1", labels)]:
            head = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            Path(f"data/own-{name}-ubyte.gz").write_bytes(gzip.compress(head + values.tobytes()))
    for number, label in enumerate(labels if form == "folders" else []):
        Path(f"data/{label}").mkdir(exist_ok=True)
        images[number].save(f"data/{label}/{number}.png")
    apps("prepare", "digits", "--source", "data")
    scores = apps.json("score", "digits", "data")
    assert 20 < scores["digits"] <= 60  # Some drawings are the same as one that was trained on.
    assert scores["accuracy"] > 0.9

    drawn(7, 300, ink=60, paper=200).save("pen.jpg")
    (exif := Image.Exif())[TURNED] = 6
    drawn(4, 50).transpose(Image.Transpose.ROTATE_90).save("phone.jpg", exif=exif)
    Image.new("L", (40, 40), 250).save("blank.png")
    found = apps.findings("digits", "pen.jpg", "phone.jpg", "blank.png")
    assert [[each["digit"] for each in own] for own in found] == [[7], [4], []]

    light = np.linspace(0.65, 1, 600)[:, None]
    ruled = np.array(drawn(3, 300, ink=40, paper=230))
    ruled[::50], ruled[560:565, 20:25] = 120, 0
    Image.fromarray(np.uint8(ruled * light)).save("ruled.png")
    Image.fromarray(np.uint8(np.full((600, 600), 230) * light)).save("shaded.png")
    Image.merge("LA", [Image.new("L", (100, 100), 255), drawn(5, 50)]).save("white.png")
    found = apps.findings("digits", "ruled.png", "shaded.png", "white.png")
    assert [[each["digit"] for each in own] for own in found] == [[3], [], [5]]

    kept = Path("models/digits.onnx").read_bytes()
    assert "no pictures" in apps.fails("prepare", "digits", "--source", "models")
    assert Path("models/digits.onnx").read_bytes() == kept


def test_the_least_similarity_follows_how_much_the_enrolled_photos_vary():
    random = np.random.default_rng(0)
    for spread in (0.05, 0.3):
        photos = random.normal(size=(4, 1, 99)) + spread * random.normal(size=(4, 9, 99))
        photos /= np.linalg.norm(photos, axis=-1, keepdims=True)
        people = {name: photos[i, :4] for i, name in enumerate("abc")}
        gallery, least = Gallery(people), least_similarity(people)
        matches = [[gallery.nearest(photo) for photo in own[4:]] for own in photos]
        named = ["".join(name for name, alike in own if alike >= least) for own in matches]
        assert named == ["aaaaa", "bbbbb", "ccccc", ""]
    assert least_similarity({"a": photos[0, :1], "b": photos[1, [0, 0]]}) is None


def test_faces_in_a_group_a_stranger_and_none(apps, data):
    def portrait(person, number):
        return Image.open(data / f"tonic/faces/orl/s{person}/{number}.pgm")

    for name, person in [("Zoë", 5), ("Ann Lee", 6)]:
        Path("people", name).mkdir(parents=True)
        portrait(person, 1).save(f"people/{name}/1.png")
    Image.new("RGB", (200, 90), "grey").save("people/Zoë/wall.png")
    group = Image.new("L", (2400, 900), 40)
    group.paste(portrait(6, 1).resize((184, 224)).rotate(15, expand=True, fillcolor=40), (100, 500))
    group.paste(portrait(14, 1).resize((184, 224)), (700, 100))
    group.paste(portrait(5, 1).resize((690, 840)), (1500, 30))
    group.save("group.jpg")
    embedding_of_pixels("own.onnx")
    prepare = ("prepare", "faces", "--source", "own.onnx", "--detector")
    assert "not YuNet" in apps.fails(*prepare, "own.onnx")
    apps(*prepare, data / "models/yunet/yunet_s_dynamic.onnx")

    asking = ("faces", "--people", "people", "--similarity", 0.75)
    faces, nobody = apps.findings(*asking, "group.jpg", "people/Zoë/wall.png")
    assert [face["name"] for face in faces] == ["Ann Lee", None, "Zoë"]
    assert nobody == []
    left, top, width, height = faces[1]["box"]
    assert abs(left + width / 2 - 792) < 20
    assert abs(top + height / 2 - 222) < 30
    _, printed, errors = apps.run(*asking, "people/Zoë/wall.png")
    assert printed == "no face\n"
    assert "wall.png: no face is found" in errors
