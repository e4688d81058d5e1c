"""Words, tags, chunks and names."""

import io
import itertools
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from small_applications import gazetteer, write_grammar

from tilewise_apps.basics import Problem
from tilewise_apps.corpora import chunked, read_columns, read_trees
from tilewise_apps.texts import sentences_of, span_scores, spans_of
from tilewise_apps.word_window import best_path


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I don't know. It's O'Neil's!", "I do n't know .|It 's O'Neil 's !"),
        ('Dr. J. Li said "go." So we did', 'Dr. J. Li said " go . "|So we did'),
        ("The U.S. paid $1,200.50 (a@b.org).", "The U.S. paid $ 1,200.50 ( a@b.org ) ."),
        ("Title\r\n\r\nSee www.a.test/x?y=1.\nOK", "Title|See www.a.test/x?y=1 .|OK"),
        ("Zoe\u0308 👍🏽\u00a0東京。नमस्ते\0", "Zoe\u0308 👍🏽 東京 。|नमस्ते"),
        ("Lt. Li, Ph.D. of Amazon.com, ran a.exe", "Lt. Li , Ph.D. of Amazon.com , ran a . exe"),
        (" \n\t", ""),
    ],
)
def test_sentences_and_words(text, expected):
    assert "|".join(" ".join(word[0] for word in own) for own in sentences_of(text)) == expected


def test_viterbi_finds_the_best_of_all_paths():
    random = np.random.default_rng(0)
    for length in [1, 2, 5] * 10:
        scores, moves = random.normal(size=(length, 3)), random.normal(size=(3, 3))
        paths = np.array(list(itertools.product(range(3), repeat=length)))
        totals = scores[range(length), paths].sum(1) + moves[paths[:, :-1], paths[:, 1:]].sum(1)
        assert best_path(scores, moves) == paths[totals.argmax()].tolist()


def test_chunks_of_a_tree(tmp_path):
    (tmp_path / "a.mrg").write_text(
        """( (S (NP-SBJ (NP (NNP Ann) (POS 's)) (ADJP (RB very) (JJ old))
          (NN cat) (CC and) (NN dog))
        (VP (MD will) (ADVP (RB soon)) (VP (VB give) (PRT (RP up)) (NP (-NONE- *))
          (PP (IN for) (NP (QP (IN about) (CD 3)) (NNS days)))
          (SBAR (IN if) (S (NP (PRP it)) (VP (VBZ is) (ADJP-PRD (JJ cold))))))) (. .)) )"""
    )
    (tree,) = read_trees(tmp_path / "a.mrg")
    assert " ".join(chunked(tree).tags) == (
        "B-NP I-NP B-NP I-NP I-NP I-NP I-NP B-VP I-VP I-VP B-PRT B-PP B-NP I-NP I-NP B-SBAR B-NP "
        "B-VP B-ADJP O"
    )


@pytest.mark.parametrize("tags", ["B-X I-X B-X O", "B-X E-X S-X O", "B-X L-X U-X O", "X X B-X O"])
def test_each_scheme_of_tags(tags):
    assert spans_of(tags.split()) == [(0, 2, "X"), (2, 3, "X")]


def test_a_span_counts_only_with_its_ends_and_kind():
    true = [["I-PER", "I-PER", "O", "I-LOC", "B-LOC"], ["B-ORG"]]
    found = [["B-PER", "I-PER", "O", "B-LOC", "I-LOC"], ["B-LOC"]]
    assert span_scores(true, found) == {
        "spans": 4,
        "precision": 1 / 3,
        "recall": 1 / 4,
        "f1": 2 / 7,
    }


@pytest.mark.parametrize(
    ("read", "content", "words"),
    [
        (read_trees, b"(S (NN a)", "brackets"),
        (read_trees, b"(S (NN a)))", "brackets"),
        (read_trees, b"(" * 5000 + b")" * 5000, "brackets"),
        (read_columns, b"a X\nb\n", "line 2"),
        (read_columns, b"The/DT cat/NN", "line 1"),
        (read_columns, b"\n", "no sentences"),
        (read_columns, b"caf\xe9 X", "UTF-8"),
    ],
    ids=range(7),
)
def test_a_broken_corpus(tmp_path, read, content, words):
    (tmp_path / "corpus").write_bytes(content)
    with pytest.raises(Problem, match=words):
        read(tmp_path / "corpus")


def test_tags_and_chunks_are_learned(apps):
    write_grammar()
    apps("prepare", "tag", "--source", "tags.conllu")
    apps("prepare", "chunk", "--source", "trees")
    text = "the naïve saw  saw a\nduck."
    tags = ["DET", "ADJ", "NOUN", "VERB", "DET", "NOUN", "PUNCT"]
    assert [tag for _, tag in apps.spans("tag", f"{text} " * 300)] == tags * 300
    assert apps.spans("chunk", text) == [("the naïve saw", "NP"), ("saw", "VP"), ("a\nduck", "NP")]
    assert apps.spans("chunk", "") == []
    assert len(apps.spans("tag", "東京 🙂 " * 500)) == 1000
    assert apps.json("score", "tag", "tags.conllu")["accuracy"] == 1
    scores = apps.json("score", "chunk", "trees")
    assert scores["f1"] == 1
    shutil.copy("trees/2.ptb", "trees/00.ptb")  # It was trained on, wherever it now stands.
    assert apps.json("score", "chunk", "trees") == scores

    Path("other.txt").write_text("a X\nb Y\n")
    apps("prepare", "tag", "--source", "other.txt")
    assert "prepare chunk again" in apps.fails("chunk", text)


def test_entities(apps, monkeypatch):
    gazetteer()
    text = "🙂 Zoë Lovelace left Oslo. " + "ooooooooo " * 150 + "Oslo \u0301 Zoë"
    assert apps.spans("entities", text) == [
        ("Zoë Lovelace", "PER"),
        ("Oslo", "LOC"),
        ("Oslo", "LOC"),
        ("Zoë", "PER"),
    ]
    assert apps("entities", " ") == ""
    Path("notepad.txt").write_text("Zoë\x1b\r\nLovelace", "utf-16")
    assert apps("entities", "--file", "notepad.txt") == "PER\tZoë\ufffd Lovelace\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"to Oslo")))
    assert apps("entities") == "LOC\tOslo\n"
