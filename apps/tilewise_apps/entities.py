from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from tilewise_apps.application import Workbench
from tilewise_apps.basics import Record
from tilewise_apps.corpora import read_columns
from tilewise_apps.downloads import pretrained
from tilewise_apps.service import Service, Tensors
from tilewise_apps.text_application import TextApplication
from tilewise_apps.texts import span_scores

DEFAULT_MODEL = "dslim/bert-base-NER"
MOST_PIECES = 256
PADDED_TO = 16
"""Requests of one length can share a batch."""


def tensors_of(part: Any) -> Tensors:
    return {"pieces": np.array([part.ids]), "attended": np.array([part.attention_mask])}


class Entities(TextApplication):
    """Find the names of people, places and organisations"""

    name = "entities"
    models = ("entities",)
    source_help = f"a token classifier's name or folder (default: {DEFAULT_MODEL})"
    score_help = "a file with a word and its tag on each line"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self.tokenizer = Tokenizer.from_str(self.about["tokenizer"])
        self.tokenizer.enable_truncation(self.about["most_pieces"])
        self.tokenizer.enable_padding(pad_id=self.about["padding"], pad_to_multiple_of=PADDED_TO)

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        import torch

        from tilewise_apps.graphs import export

        source = bench.source or DEFAULT_MODEL
        model = pretrained("AutoModelForTokenClassification", source)
        tokenizer, config = pretrained("AutoTokenizer", source), model.config
        examples = {
            name: torch.ones(2, PADDED_TO, dtype=torch.int64) for name in ("pieces", "attended")
        }

        def score(pieces: Any, attended: Any) -> Any:
            return model(input_ids=pieces, attention_mask=attended).logits

        export(model, score, bench.folder / "entities.onnx", ["scores"], 2, **examples)
        longest = getattr(config, "max_position_embeddings", MOST_PIECES)
        return {
            "tags": [config.id2label[number] for number in range(config.num_labels)],
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "padding": tokenizer.pad_token_id or 0,
            "most_pieces": min(longest - longest % PADDED_TO, MOST_PIECES),
        }

    def parts_of(self, words: Sequence[str]) -> list[Any]:
        """Several, if the sentence is too long for the model."""
        first = self.tokenizer.encode(words, is_pretokenized=True)
        return [first, *first.overflowing]

    def tags_of(self, sentences: Iterable[Sequence[str]]) -> Iterator[list[str]]:
        """A word has the tag of its first piece."""
        divided, to_send = tee((words, self.parts_of(words)) for words in sentences)
        requests = (tensors_of(part) for _, parts in to_send for part in parts)
        answers = self.service.stream("entities", requests)
        for words, parts in divided:
            tags: dict[int | None, str] = {}
            for part, answer in zip(parts, islice(answers, len(parts)), strict=True):
                for word, best in zip(part.word_ids, answer["scores"][0].argmax(1), strict=True):
                    tags.setdefault(word, self.about["tags"][best])
            yield [tags.get(word, "O") for word in range(len(words))]

    def score(self, data: Path) -> dict[str, float]:
        sentences = sorted(read_columns(data), key=lambda sentence: len(sentence.words))
        found = list(self.tags_of(sentence.words for sentence in sentences))
        return span_scores([sentence.tags for sentence in sentences], found)
