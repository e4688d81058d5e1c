"""The network of Collobert and others (2011): it scores each word's tags from a window of words,
and Viterbi's algorithm finds the best path through those scores.

A request has a row for each word, so sentences of any length can share a batch.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import regex

from tilewise_apps.basics import Array, Record
from tilewise_apps.service import Service

REACH = 2
UNKNOWN, OUTSIDE = 0, 1
FIRST_KNOWN = 2

Features = Sequence[Sequence[str]]
"""Those of each word of a sentence."""


def features_of(word: str) -> list[str]:
    plain = regex.sub(r"\d", "0", word.lower().replace("\u2019", "'"))
    shape = regex.sub(r"\p{Lu}", "A", regex.sub(r"[\p{Ll}\p{Lo}\p{M}]", "a", word))
    shape = regex.sub(r"(.)\1+", r"\1\1", regex.sub(r"\d", "0", shape))
    ends = [f"end{length} {plain[-length:]}" for length in (1, 2, 3, 4)]
    return [f"word {plain}", f"shape {shape}", f"start {plain[:3]}", *ends]


def windows_of(sentence: Features, numbers: dict[str, int]) -> Array:
    """Words x places in the window x features."""
    known = np.array([[numbers.get(f, UNKNOWN) for f in word] for word in sentence], np.int32)
    padded = np.pad(known, [(REACH, REACH), (0, 0)], constant_values=OUTSIDE)
    return np.stack([padded[i : i + len(known)] for i in range(2 * REACH + 1)], 1)


def numbered(vocabulary: Iterable[str]) -> dict[str, int]:
    return {feature: number for number, feature in enumerate(vocabulary, FIRST_KNOWN)}


def best_path(scores: Array, transitions: Array) -> list[int]:
    """`transitions` are from a row's tag to a column's."""
    best, origins = scores[0], []
    for own in scores[1:]:
        ways = best[:, None] + transitions
        origins.append(ways.argmax(0))
        best = ways.max(0) + own
    path = [int(best.argmax())]
    for origin in reversed(origins):
        path.append(int(origin[path[-1]]))
    return path[::-1]


class WordWindow:
    def __init__(self, service: Service, model: str, about: Record) -> None:
        self.service, self.model, self.tags = service, model, about["tags"]
        self.numbers, self.transitions = numbered(about["features"]), np.array(about["transitions"])

    def tags_of(self, sentences: Iterable[Features]) -> Iterator[list[str]]:
        requests = ({f"{self.model}_windows": windows_of(s, self.numbers)} for s in sentences)
        for answer in self.service.stream(self.model, requests):
            yield [self.tags[number] for number in best_path(answer["scores"], self.transitions)]
