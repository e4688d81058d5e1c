from collections.abc import Mapping

import numpy as np

from tilewise_apps.basics import Array

DAMPING = 4
MOST_TURNS = 5
SAME_PHOTO = 1e-4
MARGIN = 2.2
"""Times the usual distance between a person's photos."""


class Gallery:
    """Finds the nearest person, once the ways in which one person's photos differ are damped."""

    def __init__(self, people: Mapping[str, Array]) -> None:
        """Each has a row for each photo."""
        self.names = list(people)
        changes = np.concatenate([rows - rows.mean(0) for rows in people.values()])
        _, sizes, self.ways = np.linalg.svd(changes, full_matrices=False)
        self.removed = 1 - (1 + DAMPING * sizes**2 / (np.mean(sizes**2) or 1)) ** -0.5
        self.centres = np.array([self.steadied(rows.mean(0)) for rows in people.values()])

    def steadied(self, vector: Array) -> Array:
        return unit(vector - (self.ways @ vector * self.removed) @ self.ways)

    def nearest(self, vector: Array) -> tuple[str, float]:
        similarities = self.centres @ self.steadied(vector)
        return self.names[similarities.argmax()], float(similarities.max())


def unit(vector: Array) -> Array:
    return np.asarray(vector / (np.linalg.norm(vector) or 1))


def least_similarity(people: Mapping[str, Array]) -> float | None:
    """What nearly all of a person's photos reach, as each in turn is left out of the gallery."""
    distances = []
    for turn in range(MOST_TURNS):
        left_out = {name: rows[turn] for name, rows in people.items() if len(rows) > max(turn, 1)}
        rest = {
            n: np.delete(rows, turn, 0) if n in left_out else rows for n, rows in people.items()
        }
        gallery = Gallery(rest)
        for name, vector in left_out.items():
            distances.append(
                1 - gallery.centres[gallery.names.index(name)] @ gallery.steadied(vector)
            )
    if not (distances := [distance for distance in distances if distance > SAME_PHOTO]):
        return None
    return float(1 - MARGIN * np.median(distances))
