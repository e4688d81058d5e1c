"""Tiny models in place of those that the applications download, whose right answers are plain."""

from pathlib import Path

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tilewise_apps.graphs import write_graph
from tilewise_apps.model_folder import write_about

LETTERS = " ABC"
COLOURS = {
    "red": (1, -1, -1),
    "green": (-1, 1, -1),
    "blue": (-1, -1, 1),
    "white": (1, 1, 1),
    "black": (-1, -1, -1),
    "yellow": (1, 1, -1),
}


def store(name, graph, about, **constants):
    write_graph(graph, Path(f"models/{name}.onnx"), **constants)
    write_about(about, Path(f"models/{name}-about.onnx"))


def classifier_of_colours():
    graph = """colours (float[n, 3, 8, 8] photo) => (float[n, 6] scores) {
        means = GlobalAveragePool(photo)
        flat = Flatten(means)
        scores = Gemm<transB = 1>(flat, colours)
    }"""
    sizes = {"side": 8, "resized": 10, "squashes": False, "interpolation": "bicubic"}
    about = sizes | {"names": list(COLOURS), "mean": [0.5] * 3, "std": [0.5] * 3}
    store("classify", graph, about, colours=np.float32(list(COLOURS.values())))


def pitch_of(letter):
    return 600 * (1 + LETTERS.index(letter))


def tones(text, rate):
    """A pause and a tone for each letter."""
    times = np.arange(round(0.27 * rate)) / rate
    return (
        np.concatenate([np.sin(2 * np.pi * pitch_of(c) * times) * (times > 0.15) for c in text]) / 4
    )


def listener_to_tones():
    """It gives a letter's token where its band becomes the loudest, and else a special one."""
    graph = """tones (float[n, 4, 3000] spectrogram) => (int64[n, 2999] tokens) {
        loudest = ArgMax<axis = 1, keepdims = 0>(spectrogram)
        level = ReduceMax<keepdims = 0>(spectrogram, one)
        is_loud = Greater(level, threshold)
        bands = Where(is_loud, loudest, none)
        now = Slice(bands, one, end, one)
        before = Slice(bands, zero, last, one)
        was_quiet = Equal(before, none)
        tokens = Where(was_quiet, now, none)
    }"""
    filters = np.eye(201)[[pitch_of(letter) // 40 for letter in LETTERS]]
    tokenizer = Tokenizer(models.WordLevel({letter: i for i, letter in enumerate(LETTERS)}, " "))
    tokenizer.decoder = decoders.Fuse()
    about = {"tokenizer": tokenizer.to_str(), "filters": filters.tolist(), "first_special": 4}
    numbers = {"zero": [0], "one": [1], "last": [-1], "end": [3000], "none": 4}
    constants = {name: np.array(value) for name, value in numbers.items()}
    store("speech", graph, about, threshold=np.array(1.3, np.float32), **constants)


def gazetteer():
    tags = ["O", "B-PER", "I-PER", "B-LOC"]
    pieces = {"[PAD]": 0, "[UNK]": 0, "[CLS]": 1, "[SEP]": 1, "Zoë": 1, "Love": 2, "##lace": 3}
    pieces |= {"Oslo": 3, "o": 0, "##o": 3}
    tokenizer = Tokenizer(
        models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="[UNK]")
    )
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    graph = """names (int64[n, w] pieces, int64[n, w] attended) => (float[n, w, 4] scores) {
        scores = Gather(table, pieces)
    }"""
    about = {"tags": tags, "tokenizer": tokenizer.to_str(), "padding": 0, "most_pieces": 32}
    store("entities", graph, about, table=np.eye(4, dtype=np.float32)[list(pieces.values())])


def embedding_of_pixels(path):
    graph = """pixels (float[1, 3, 112, 112] data) => (float[1, 588] vector) {
        small = AveragePool<kernel_shape = [8, 8], strides = [8, 8]>(data)
        mean = ReduceMean(small)
        centred = Sub(small, mean)
        vector = Flatten(centred)
    }"""
    write_graph(graph, path)


def write_grammar(count=150):
    """ "saw" and "duck" are nouns or verbs by their place. Writes tags.conllu, and trees/."""
    random, trees, lines = np.random.default_rng(0), [], []
    choices = {
        "DET": ["the", "a"],
        "ADJ": ["old", "naïve"],
        "NOUN": ["saw", "duck", "cat", "dog"],
        "VERB": ["saw", "duck", "likes"],
        "PUNCT": ["."],
    }
    for _ in range(count):
        first, last = (["DET", *["ADJ"] * random.integers(3), "NOUN"] for _ in range(2))
        tagged = [(random.choice(choices[t]), t) for t in [*first, "VERB", *last, "PUNCT"]]
        lines += ["# text = ...", "1-2\tx" + "\t_" * 8]
        lines += [f"{i}\t{w}\t_\t{t}" + "\t_" * 6 for i, (w, t) in enumerate(tagged, 1)] + [""]
        leaves, n = [f"({tag} {word})" for word, tag in tagged[:-1]], len(first)
        subject, verb, rest = "".join(leaves[:n]), leaves[n], "".join(leaves[n + 1 :])
        trees.append(f"(ROOT (S (NP-SBJ {subject}) (VP {verb} (NP {rest})) (. .)))")
    Path("tags.conllu").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    Path("trees").mkdir()
    for number in range(5):
        Path(f"trees/{number}.ptb").write_text("\n".join(trees[number::5]))
