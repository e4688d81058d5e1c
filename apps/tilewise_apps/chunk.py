from collections.abc import Iterable, Iterator, Sequence
from itertools import tee
from pathlib import Path

from tilewise_apps.application import Workbench
from tilewise_apps.basics import Problem, Record, fingerprint
from tilewise_apps.corpora import Sentence, chunked, read_trees
from tilewise_apps.downloads import download
from tilewise_apps.service import Service
from tilewise_apps.tag import Tag
from tilewise_apps.text_application import TextApplication
from tilewise_apps.texts import span_scores
from tilewise_apps.word_window import Features, WordWindow, features_of

GUM_NEWS = (
    "afghan asylum clock crane defector election expo flag hackers homeopathic ie9 imprisoned "
    "iodine korea lanterns nasa questionnaire sensitive soccer stampede taxes warhol warming "
    "worship"
)
GUM = (
    "amir-zeldes/gum",
    "ed1d2e92d613eabc7461139e15b5f39caab2c1d7",
    [f"const/GUM_news_{name}.ptb" for name in GUM_NEWS.split()],
)
HELD_OUT_PART = 5


def files_in(folder: Path) -> list[Path]:
    files = sorted(p for p in folder.iterdir() if p.suffix in (".ptb", ".mrg") and p.name[0] != ".")
    if not files:
        raise Problem(f"{folder}: it has no trees; give .ptb or .mrg files")
    return files


def sentences_in(files: Iterable[Path]) -> list[Sentence]:
    return [each for file in files for each in map(chunked, read_trees(file)) if each.words]


def fingerprint_of(sentence: Sentence) -> str:
    return fingerprint(" ".join(sentence.words).encode())


def with_parts_of_speech(tagger: Tag, sentences: Iterable[Sequence[str]]) -> Iterator[Features]:
    sentences, to_tag = tee(sentences)
    for words, tags in zip(sentences, tagger.tags_of(to_tag), strict=True):
        yield [[*features_of(word), f"tag {tag}"] for word, tag in zip(words, tags, strict=True)]


class Chunk(TextApplication):
    """Divide a text into phrases"""

    name = "chunk"
    models = ("chunk",)
    needs = (Tag,)
    source_help = "a folder of Penn-style trees, in .ptb or .mrg files"
    score_help = "such a folder, less the sentences that were trained on"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self.tagger, self.network = Tag(service), WordWindow(service, "chunk", self.about)
        if self.tagger.about["tags"] != self.about["parts_of_speech"]:
            raise Problem("the tagger has other tags than chunk learned from; prepare chunk again")

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        from tilewise_apps.word_window_training import train

        files = files_in(Path(bench.source or download(*GUM, bench.folder, "--source")))
        sentences = sentences_in(file for i, file in enumerate(files, 1) if i % HELD_OUT_PART)
        with bench.serve_needs() as service:
            tagger = Tag(service)
            features = list(with_parts_of_speech(tagger, (each.words for each in sentences)))
        about = train(features, [each.tags for each in sentences], bench.folder / "chunk.onnx")
        return about | {
            "parts_of_speech": tagger.about["tags"],
            "trained_on": list(map(fingerprint_of, sentences)),
        }

    def tags_of(self, sentences: Iterable[Sequence[str]]) -> Iterator[list[str]]:
        return self.network.tags_of(with_parts_of_speech(self.tagger, sentences))

    def score(self, data: Path) -> dict[str, float]:
        seen = set(self.about["trained_on"])
        sentences = [
            each for each in sentences_in(files_in(data)) if fingerprint_of(each) not in seen
        ]
        if not sentences:
            raise Problem(f"{data}: chunk was trained on all of these; give other trees")
        found = list(self.tags_of(sentence.words for sentence in sentences))
        return span_scores([sentence.tags for sentence in sentences], found)
