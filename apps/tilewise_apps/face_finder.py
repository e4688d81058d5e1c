"""YuNet's detection, and the alignment of what it finds."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from tilewise_apps.basics import Array
from tilewise_apps.service import Service, Tensors

STRIDES = (8, 16, 32)
LONGEST_SIDE, OVERVIEW_SIDE = 1280, 320
"""The net misses faces of many hundred pixels, so a large photo is also searched in overview."""
LEAST_SCORE = 0.7
MOST_OVERLAP = 0.3
FACE_SIDE = 112
USUAL_LANDMARKS = np.array(
    [38.29 + 51.7j, 73.53 + 51.5j, 56.03 + 71.74j, 41.55 + 92.37j, 70.73 + 92.2j]
)
"""Where ArcFace and SFace want the eyes, the nose and the corners of the mouth."""


@dataclass
class Face:
    """Points are x + iy, in the photo's pixels."""

    score: float
    low: complex
    high: complex
    landmarks: Array

    @property
    def area(self) -> float:
        return area_of(self.high - self.low)

    def overlaps(self, other: "Face") -> bool:
        low = complex(max(self.low.real, other.low.real), max(self.low.imag, other.low.imag))
        high = complex(min(self.high.real, other.high.real), min(self.high.imag, other.high.imag))
        shared = area_of(high - low)
        return shared > MOST_OVERLAP * (self.area + other.area - shared)


def area_of(diagonal: complex) -> float:
    return max(diagonal.real, 0) * max(diagonal.imag, 0)


def tensor_of(photo: Image.Image) -> Array:
    """Raw BGR, padded to whole cells."""
    values = np.asarray(photo, np.float32)[..., ::-1].transpose(2, 0, 1)[None]
    return np.pad(
        values, [(0, 0), (0, 0), *((0, -side % STRIDES[-1]) for side in values.shape[2:])]
    )


def decoded(outputs: Tensors, width: int, scale: float) -> list[Face]:
    faces = []
    for stride in STRIDES:
        kinds = ("cls", "obj", "bbox", "kps")
        is_face, is_object, boxes, marks = (outputs[f"{kind}_{stride}"][0] for kind in kinds)
        scores = np.sqrt(is_face.clip(0, 1) * is_object.clip(0, 1))[:, 0]
        for i in np.flatnonzero(scores >= LEAST_SCORE):
            row, column = divmod(i, width // stride)
            cell, step = complex(column, row), stride * scale
            centre, half = cell + complex(*boxes[i, :2]), complex(*np.exp(boxes[i, 2:])) / 2
            points = (cell + marks[i, ::2] + 1j * marks[i, 1::2]) * step
            faces.append(Face(scores[i], (centre - half) * step, (centre + half) * step, points))
    return faces


def find_faces(service: Service, photo: Image.Image) -> list[Face]:
    """From the left."""
    found, faces = [], list[Face]()
    longest = max(photo.size)
    overview = [longest / OVERVIEW_SIDE] if longest > 2 * OVERVIEW_SIDE else []
    for scale in [max(longest / LONGEST_SIDE, 1), *overview]:
        width, height = (max(round(side / scale), 1) for side in photo.size)
        tensor = tensor_of(photo.resize((width, height)))
        found += decoded(service.call("faces-finder", input=tensor), tensor.shape[-1], scale)
    for face in sorted(found, key=lambda face: -face.score):
        if not any(map(face.overlaps, faces)):
            faces.append(face)
    return sorted(faces, key=lambda face: face.low.real)


def aligned(photo: Image.Image, landmarks: Array) -> Array:
    """Raw RGB, turned and scaled so that the landmarks come closest to their usual places."""
    turn, origin = np.polyfit(USUAL_LANDMARKS, landmarks, 1)
    finer = max(round(abs(turn)), 1)  # Sampling a large face sparsely would alias it.
    turn /= finer
    matrix = (turn.real, -turn.imag, origin.real, turn.imag, turn.real, origin.imag)
    size = (FACE_SIDE * finer,) * 2
    face = photo.transform(size, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC)
    return np.asarray(face.reduce(finer), np.float32).transpose(2, 0, 1)[None]
