from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Array, Problem, Record, blaming, note
from tilewise_apps.downloads import download, pretrained
from tilewise_apps.face_finder import FACE_SIDE, USUAL_LANDMARKS, Face, aligned, find_faces
from tilewise_apps.gallery import Gallery, least_similarity, unit
from tilewise_apps.photos import open_photo, photos_by_name, usual_photo

DEFAULT_MODEL = "facebook/dinov2-small"
YUNET_FILE = "yunet_s_dynamic.onnx"
YUNET = (
    "ShiqiYu/libfacedetection.train",
    "2b5e61dee21441ef4676505f835ab63ee53bae1e",
    [f"onnx/{YUNET_FILE}"],
)
ENCODED_SIDE = 168
LEAST_SIMILARITY, LEAST_FOR_FACE_MODELS = 0.915, 0.4
"""For people who have only one photo each."""
ENROLLED_FOR_SCORE = 5


def export_embedding(source: str, path: Path) -> None:
    """DINOv2's features halfway up, over 3 x 3 parts of the face and of its mirror image. Its last
    layers tell what a thing is, and so see all faces as much the same."""
    import torch
    from torch.nn import functional

    from tilewise_apps.graphs import export

    if (config := pretrained("AutoConfig", source)).model_type != "dinov2":
        raise Problem(f"{source}: give a DINOv2 model, or an ONNX file")
    model, cells = pretrained("AutoModel", source), ENCODED_SIDE // config.patch_size
    del model.encoder.layer[config.num_hidden_layers // 2 :]
    sides = ENCODED_SIDE, FACE_SIDE
    stretch = functional.interpolate(torch.eye(FACE_SIDE)[None, None], sides, mode="bicubic")[0, 0]

    def embed(face: Any) -> Any:
        pixels = stretch @ ((face / 255 - 0.45) / 0.225) @ stretch.T
        features = model.encoder(model.embeddings(pixels)).last_hidden_state[:, 1:]
        features = functional.layer_norm(features, [config.hidden_size])
        inner = features.unflatten(1, (cells, cells)).permute(0, 3, 1, 2)[..., 1:-2, 2:-2]
        parts = functional.avg_pool2d(inner, (3, 4), (3, 2))
        return (parts + parts.flip(-1)).flatten(1)

    export(model, embed, path, ["embedding"], 1, face=torch.zeros(2, 3, FACE_SIDE, FACE_SIDE))


def copy_model(source: Path, target: Path) -> Any:
    """Gives its graph. Weights in other files are taken in."""
    import onnx
    from google.protobuf.message import DecodeError

    with blaming(source, "give an ONNX file", OSError, DecodeError, onnx.checker.ValidationError):
        onnx.save(model := onnx.load(source), target)
        onnx.checker.check_model(target)
    return model.graph


class Faces(Application):
    """Name the enrolled people in a photo"""

    name = "faces"
    models = ("faces-finder", "faces")
    takes = "PHOTO"
    source_help = (
        f"a DINOv2 model's name or folder (default: {DEFAULT_MODEL}), or an ONNX file such as "
        "SFace that embeds raw RGB of 112 x 112"
    )
    score_help = "a folder of photos for each person, whose first five are enrolled"

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        detector = bench.detector or download(*YUNET, bench.folder, "--detector") / YUNET_FILE
        outputs = copy_model(detector, bench.folder / "faces-finder.onnx").output
        if "kps_32" not in [output.name for output in outputs]:
            raise Problem(f"{detector}: this is not YuNet; export it with dynamic axes")
        source, path = bench.source or DEFAULT_MODEL, bench.folder / "faces.onnx"
        if source.lower().endswith(".onnx"):
            name = copy_model(Path(source), path).input[0].name
            return {"input": name, "least_similarity": LEAST_FOR_FACE_MODELS}
        export_embedding(source, path)
        return {"input": "face", "least_similarity": LEAST_SIMILARITY}

    def embed(self, photo: Image.Image, landmarks: Sequence[Array]) -> list[Array]:
        requests = ({self.about["input"]: aligned(photo, each)} for each in landmarks)
        vectors = [next(iter(a.values())).ravel() for a in self.service.stream("faces", requests)]
        return list(map(unit, vectors))

    def portrait(self, path: Path) -> Array | None:
        """The embedding of its largest face."""
        faces = find_faces(self.service, photo := open_photo(path))
        largest = max(faces, key=lambda face: face.area, default=None)
        return self.embed(photo, [largest.landmarks])[0] if largest else None

    def enrol(self, people: Mapping[str, Sequence[Path]], least: float | None = None) -> None:
        self.known: dict[str, Array] = {}
        for name, paths in people.items():
            portraits = {path: self.portrait(path) for path in paths}
            for path in (path for path, vector in portraits.items() if vector is None):
                note(f"{path}: no face is found, so it is not enrolled")
            if vectors := [vector for vector in portraits.values() if vector is not None]:
                self.known[name] = np.array(vectors)
        if not self.known:
            raise Problem("no face is found in any photo of the people to enrol")
        self.gallery = Gallery(self.known)
        usual = least_similarity(self.known) or self.about["least_similarity"]
        self.least = usual if least is None else least

    def match(self, gallery: Gallery, vector: Array) -> tuple[str | None, float]:
        name, similarity = gallery.nearest(vector)
        return name if similarity >= self.least else None, similarity

    def record_of(self, face: Face, vector: Array) -> Record:
        name, similarity = self.match(self.gallery, vector)
        box = [
            round(x) for point in (face.low, face.high - face.low) for x in (point.real, point.imag)
        ]
        return {"name": name, "similarity": similarity, "box": box}

    def __call__(self, given: Path) -> list[Record]:
        faces = find_faces(self.service, photo := open_photo(given))
        vectors = self.embed(photo, [face.landmarks for face in faces])
        return list(map(self.record_of, faces, vectors))

    def describe(self, findings: list[Record]) -> str:
        line = "{} (similarity {:.2f}) at x {}, y {}, {} x {}".format
        lines = [line(f["name"] or "unknown", f["similarity"], *f["box"]) for f in findings]
        return "\n".join(lines) or "no face"

    def score(self, data: Path) -> dict[str, float]:
        """For the second figure, each person in turn is not enrolled."""
        people = photos_by_name(data)
        self.enrol({name: paths[:ENROLLED_FOR_SCORE] for name, paths in people.items()})
        named, refused = [], []
        for name, paths in people.items() if len(self.known) > 1 else ():
            others = Gallery({other: rows for other, rows in self.known.items() if other != name})
            for vector in map(self.portrait, paths[ENROLLED_FOR_SCORE:]):
                named.append(vector is not None and self.match(self.gallery, vector)[0] == name)
                if vector is not None:
                    refused.append(self.match(others, vector)[0] is None)
        if not refused:
            raise Problem(f"{data}: give two or more people, with over five photos each")
        shares = {"accuracy": float(np.mean(named)), "strangers_unknown": float(np.mean(refused))}
        return {"photos": len(named), **shares}

    def usual_query(self, folder: Path) -> Callable[[], object]:
        path = usual_photo(folder)

        def with_one_face() -> None:
            find_faces(self.service, photo := open_photo(path))
            self.embed(photo, [2 * USUAL_LANDMARKS])

        return with_one_face
