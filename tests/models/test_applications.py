"""Each application with its real model, on the public test data."""

import numpy as np
import pytest
import soundfile
import soxr
import transformers

from tilewise_apps.speech import DEFAULT_MODEL

RESULTS = {
    "classify": ("imagenet", "same_top_5", 1),
    "digits": ("digits", "accuracy", 0.975),
    "faces": ("faces/orl", "accuracy", 0.9),
    "speech": ("speech", "word_error_rate", 0.1),
    "tag": ("pos/en_ewt-ud-test.conllu", "accuracy", 0.88),
    "chunk": ("chunk_gum_trees", "f1", 0.78),
    "entities": ("ner/wikigold.conll.txt", "f1", 0.7),
}
SOURCES = {
    "digits": ("--source", "tonic/digits"),
    "faces": ("--detector", "models/yunet/yunet_s_dynamic.onnx"),
    "tag": ("--source", "tonic/pos/en_ewt-ud-dev.conllu"),
    "chunk": ("--source", "tonic/chunk_gum_trees"),
}


@pytest.mark.parametrize("name", RESULTS)
def test_score(apps, data, name):
    for each in ["tag", name] if name == "chunk" else SOURCES.keys() & {name}:
        flag, path = SOURCES[each]
        apps("prepare", each, flag, data / path)
    path, figure, bound = RESULTS[name]
    scores = apps.json("score", name, data / "tonic" / path)
    assert scores.get("strangers_unknown", 1) > 0.8
    value = scores[figure]
    assert value < bound if "error" in figure else value >= bound


def test_classes_have_their_names(apps, data):
    (found,) = apps.findings("classify", data / "tonic/imagenet/american_black_bear.jpg")
    names = (data / "tonic/imagenet/synset.txt").read_text().splitlines()
    assert all(each["name"] in names[each["class"]] for each in found)


def test_speech_is_what_the_source_model_hears_at_any_length(apps, data):
    sounds = [soundfile.read(path)[0] for path in sorted((data / "tonic/speech").rglob("*.flac"))]
    whisper = transformers.WhisperForConditionalGeneration.from_pretrained(DEFAULT_MODEL)
    processor = transformers.AutoProcessor.from_pretrained(DEFAULT_MODEL)
    given = processor(sounds[0], sampling_rate=16000, return_tensors="pt")
    (expected,) = processor.batch_decode(whisper.generate(**given))
    soundfile.write("one.wav", sounds[0], 16000)
    long = soxr.resample(np.concatenate(sounds * 5), 16000, 44100)
    soundfile.write("long.flac", np.stack([long, long / 2], 1), 44100)
    soundfile.write("hiss.wav", np.random.default_rng(0).normal(0, 0.01, 48000), 16000)
    (one,), (many,), hiss = apps.findings("speech", "one.wav", "long.flac", "hiss.wav")
    assert one["text"] == expected.strip()
    assert hiss == []
    assert many["text"].count("turnips") == many["text"].count("belly") == 5
