"""Tagged sentences, from the files that they are published in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tilewise_apps.basics import Problem
from tilewise_apps.texts import read_text

CONLLU_COLUMNS = 10
PHRASES = {"NP", "VP", "PP", "ADJP", "ADVP", "SBAR", "PRT", "CONJP", "INTJ"}
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
DEEPEST_TREE = 200


@dataclass
class Sentence:
    words: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


def read_columns(path: Path) -> list[Sentence]:
    """CoNLL-U's universal tags, or else lines with a word first and its tag last."""
    sentences = [Sentence()]
    text = read_text(path)
    is_conllu = re.search(r"(?m)^1(\t[^\t\n]*){9}$", text)
    for number, line in enumerate(text.split("\n"), 1):
        columns = line.split("\t") if is_conllu else line.split()
        if not line.strip() or columns[0] == "-DOCSTART-":
            sentences.append(Sentence())
        elif re.match(r"#|\d+[-.]" if is_conllu else r"# \S+ =", line):  # These are no words.
            continue
        elif len(columns) < (CONLLU_COLUMNS if is_conllu else 2) or not re.fullmatch(
            r"[^/]*[^/_]", columns[3 if is_conllu else -1]
        ):
            raise Problem(
                f"{path}, line {number}: give CoNLL-U, or a word and its tag on each line"
            )
        else:
            sentences[-1].words.append(columns[1 if is_conllu else 0])
            sentences[-1].tags.append(columns[3 if is_conllu else -1])
    if not (sentences := [sentence for sentence in sentences if sentence.words]):
        raise Problem(f"{path}: it has no sentences")
    return sentences


@dataclass(eq=False)
class Node:
    label: str = ""
    word: str = ""
    children: list["Node"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        """NP for NP-SBJ, and for WHNP."""
        return re.split("[-=]", self.label)[0].removeprefix("WH")


def read_trees(path: Path) -> list[Node]:
    opened = [Node()]
    for token in re.findall(r"[()]|[^\s()]+", read_text(path)):
        if token == "(" and len(opened) < DEEPEST_TREE:
            opened.append(Node())
            opened[-2].children.append(opened[-1])
        elif len(opened) == 1 or token == "(":
            break
        elif token == ")":
            opened.pop()
        elif opened[-1].label:
            opened[-1].word = BRACKETS.get(token, token)
        else:
            opened[-1].label = token
    else:
        if len(opened) == 1:
            return opened[0].children
    number = len(opened[0].children)
    raise Problem(f"{path}: its brackets do not match, near tree {number}; give Penn-style trees")


def leaves_of(node: Node, phrase: Node | None = None) -> Iterator[tuple[Node, Node | None]]:
    """Each word with its nearest phrase. Modifiers join a noun phrase, and verbs a chain."""
    for i, child in enumerate(node.children):
        own = phrase
        precedes_head = any(later.word[:1].isalnum() for later in node.children[i + 1 :])
        within = phrase.kind if phrase else ""
        if child.word:
            if child.label != "-NONE-":
                yield child, phrase
            continue
        if child.kind in ("QP", "NML", "NX", "NAC"):
            own = phrase if within in ("NP", "ADJP") else Node("NP")
        elif child.kind not in PHRASES:
            own = None
        elif not (
            (within in ("NP", "ADJP") and child.kind in ("ADJP", "ADVP") and precedes_head)
            or (within == "VP" and child.kind == "VP")
            or (within == "VP" and child.kind == "ADVP" and has_later_verbs(node, i))
        ):
            own = child
        yield from leaves_of(child, own)


def has_later_verbs(node: Node, place: int) -> bool:
    return any(later.kind.startswith("V") for later in node.children[place + 1 : place + 2])


def chunked(tree: Node) -> Sentence:
    """Much as in CoNLL-2000, a chunk is a run of one phrase's words, less marks at its ends."""
    leaves = list(leaves_of(tree))
    phrases = [phrase for _, phrase in leaves]
    for i, (leaf, phrase) in enumerate(leaves):
        is_mark = leaf.label in ("CC", "HYPH") or not (leaf.label[0].isalpha() or leaf.label == "$")
        is_inside = 0 < i < len(leaves) - 1 and phrases[i - 1] is phrase is leaves[i + 1][1]
        if is_mark and not is_inside:
            phrases[i] = None
    tags = [
        f"{'I' if phrase is before else 'B'}-{phrase.kind}" if phrase else "O"
        for before, phrase in zip([None, *phrases], phrases, strict=False)
    ]
    return Sentence([leaf.word for leaf, _ in leaves], tags)
