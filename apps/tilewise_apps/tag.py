from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from tilewise_apps.application import Workbench
from tilewise_apps.basics import Record
from tilewise_apps.corpora import read_columns
from tilewise_apps.downloads import download
from tilewise_apps.service import Service
from tilewise_apps.text_application import TextApplication
from tilewise_apps.texts import Span
from tilewise_apps.word_window import WordWindow, features_of

EWT_FILE = "en_ewt-ud-dev.conllu"
EWT = (
    "UniversalDependencies/UD_English-EWT",
    "543e826d61b26d0eed511e370a62058b8a791339",
    [EWT_FILE],
)


class Tag(TextApplication):
    """Give each word its part of speech"""

    name = "tag"
    models = ("tag",)
    source_help = "a CoNLL-U file, or one with a word and its tag on each line"
    score_help = "another such file"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self.network = WordWindow(service, "tag", self.about)

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        from tilewise_apps.word_window_training import train

        source = bench.source or download(*EWT, bench.folder, "--source") / EWT_FILE
        sentences = read_columns(Path(source))
        features = [list(map(features_of, sentence.words)) for sentence in sentences]
        return train(features, [sentence.tags for sentence in sentences], bench.folder / "tag.onnx")

    def tags_of(self, sentences: Iterable[Sequence[str]]) -> Iterator[list[str]]:
        return self.network.tags_of(list(map(features_of, words)) for words in sentences)

    def spans_of(self, tags: list[str]) -> list[Span]:
        return [(i, i + 1, tag) for i, tag in enumerate(tags)]

    def score(self, data: Path) -> dict[str, float]:
        sentences = read_columns(data)
        found = np.concatenate(list(self.tags_of(sentence.words for sentence in sentences)))
        are_right = found == np.concatenate([sentence.tags for sentence in sentences])
        return {"words": len(found), "accuracy": float(are_right.mean())}
