"""Trains a word window in PyTorch, on the likelihood of whole sentences' tags."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from tilewise_apps.basics import Array, Problem, Record
from tilewise_apps.graphs import write_graph
from tilewise_apps.word_window import (
    FIRST_KNOWN,
    REACH,
    UNKNOWN,
    Features,
    numbered,
    windows_of,
)

WIDTH, HIDDEN = 64, 300
EPOCHS, BATCH, LEARNING_RATE = 16, 32, 0.01
DROPOUT = 0.4
FORGETTING = 0.5
"""A feature that was seen n times is unknown in training with these odds to n."""
MOST_TAGS = 256


class Network(nn.Module):  # type: ignore[misc]  # The linter has no PyTorch.
    def __init__(self, features: int, tags: int) -> None:
        super().__init__()
        self.table = nn.Parameter(0.05 * torch.randn(features, WIDTH))
        self.hidden = nn.Linear((2 * REACH + 1) * WIDTH, HIDDEN)
        self.last = nn.Linear(HIDDEN, tags)
        self.transitions = nn.Parameter(torch.zeros(tags, tags))

    def forward(self, windows: Tensor) -> Tensor:
        words = nn.functional.embedding_bag(windows.flatten(0, 1), self.table, mode="sum")
        words = nn.functional.dropout(words.view(len(windows), -1), DROPOUT)
        return self.last(nn.functional.dropout(self.hidden(words).relu(), DROPOUT))

    def loss(self, windows: Tensor, tags: Sequence[Tensor]) -> Tensor:
        """For each word, by how much all paths together outscore the right one."""
        lengths = [len(own) for own in tags]
        scores = self(windows)
        right = scores.gather(1, torch.cat(list(tags))[:, None]).sum()
        froms, tos = (torch.cat([own[part] for own in tags]) for part in (np.s_[:-1], np.s_[1:]))
        first, *rest = pad_sequence(scores.split(lengths))
        totals, ends = first, torch.tensor(lengths)[:, None]
        for place, own in enumerate(rest, 1):
            longer = (totals[:, :, None] + self.transitions).logsumexp(1) + own
            totals = torch.where(place < ends, longer, totals)
        return (totals.logsumexp(1).sum() - right - self.transitions[froms, tos].sum()) / len(
            scores
        )

    def export(self, path: Path, features_per_word: int) -> None:
        windows, tags = f"{path.stem}_windows", self.last.out_features
        graph = f"""window (int32[n, {2 * REACH + 1}, {features_per_word}] {windows})
                        => (float[n, {tags}] scores) {{
            features = Gather(table, {windows})
            words = ReduceSum<keepdims = 0>(features, axes)
            joined = Flatten(words)
            sums = Gemm<transB = 1>(joined, hidden_weight, hidden_bias)
            hidden = Relu(sums)
            scores = Gemm<transB = 1>(hidden, last_weight, last_bias)
        }}"""
        weights = {k.replace(".", "_"): v.numpy() for k, v in self.state_dict().items()}
        del weights["transitions"]
        write_graph(graph, path, axes=np.array([2]), **weights)


def batches_of(lengths: Array, random: np.random.Generator) -> list[Array]:
    """Sentences of about one length go together, as a batch takes as long as its longest."""
    order = np.argsort(lengths * random.uniform(1, 2, len(lengths)))
    starts = random.permutation(range(0, len(order), BATCH))
    return [order[start : start + BATCH] for start in starts]


def train(sentences: Sequence[Features], tags: Sequence[Sequence[str]], path: Path) -> Record:
    """Writes the model, and gives what a WordWindow must know of it."""
    names = sorted({tag for own in tags for tag in own})
    if not 1 < len(names) <= MOST_TAGS:
        raise Problem(f"the sentences have {len(names)} kinds of tag; give 2 to {MOST_TAGS}")
    numbers = numbered(sorted({f for sentence in sentences for word in sentence for f in word}))
    windows = [torch.from_numpy(windows_of(sentence, numbers)).long() for sentence in sentences]
    targets = [torch.tensor([names.index(tag) for tag in own]) for own in tags]
    counts = torch.cat(windows).flatten().bincount() / (2 * REACH + 1)
    forgotten = FORGETTING / (FORGETTING + counts)

    torch.manual_seed(0)
    network, random = Network(FIRST_KNOWN + len(numbers), len(names)), np.random.default_rng(0)
    lengths = np.array([len(own) for own in tags])
    batches = [batch for _ in range(EPOCHS) for batch in batches_of(lengths, random)]
    optimizer = torch.optim.AdamW(network.parameters(), LEARNING_RATE, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for batch in batches:
        given = torch.cat([windows[i] for i in batch])
        given[torch.rand(given.shape) < forgotten[given]] = UNKNOWN
        optimizer.zero_grad()
        network.loss(given, [targets[i] for i in batch]).backward()
        optimizer.step()
        schedule.step()
    network.export(path, len(sentences[0][0]))
    return {"tags": names, "features": list(numbers), "transitions": network.transitions.tolist()}
