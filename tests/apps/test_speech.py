"""Sound files, through a real server."""

from pathlib import Path

import numpy as np
import soundfile
from small_applications import listener_to_tones, tones


def heard(apps, *files):
    return ["".join(each["text"] for each in own) for own in apps.findings("speech", *files)]


def test_any_rate_format_and_channels(apps):
    listener_to_tones()
    text = "ABBA CAB"
    quiet = 0 * tones(text, 44100)
    soundfile.write("phone.wav", tones(text, 8000), 8000, "ULAW")
    soundfile.write("right.flac", np.stack([quiet, tones(text, 44100)], 1), 44100, "PCM_24")
    soundfile.write("opposed.wav", tones(text, 96000)[:, None] * [1, -1], 96000, "FLOAT")
    soundfile.write("loud.wav", tones(text, 16000) * 32768, 16000, "FLOAT")
    assert heard(apps, "phone.wav", "right.flac", "opposed.wav", "loud.wav") == [text] * 4


def test_a_long_sound_loses_and_repeats_nothing_between_its_pieces(apps):
    listener_to_tones()
    random = np.random.default_rng(0)
    text = " ".join("".join(random.choice(list("ABC"), 5)) for _ in range(120))
    soundfile.write("long.flac", tones(text, 22050), 22050)
    assert heard(apps, "long.flac")[0].replace(" ", "") == text.replace(" ", "")


def test_a_file_that_is_cut_short_gives_what_it_has(apps):
    listener_to_tones()
    soundfile.write("cut.flac", tones("ABC" * 12, 16000), 16000)
    whole = Path("cut.flac").read_bytes()
    Path("cut.flac").write_bytes(whole[: len(whole) // 2])
    _, printed, errors = apps.run("speech", "cut.flac")
    assert printed.startswith("ABC" * 3)
    assert "the rest is left out" in errors


def test_silence_and_what_is_no_sound(apps):
    listener_to_tones()
    soundfile.write("silent.wav", np.zeros((40000, 2)), 16000)
    soundfile.write("empty.wav", np.zeros(0), 16000)
    soundfile.write("click.wav", tones("A", 16000)[:9], 16000)
    assert heard(apps, "silent.wav", "empty.wav", "click.wav") == [""] * 3
    assert apps("speech", "silent.wav") == "no speech\n"
    Path("words.wav").write_text("no sound")
    assert "WAV or FLAC" in apps.fails("speech", "words.wav")


def test_the_word_error_rate(apps):
    listener_to_tones()
    soundfile.write("one.flac", tones("A B CC AB BA", 16000), 16000)
    Path("all.trans.txt").write_text("one a cc ba ba c")  # One more, one other, and one less.
    assert apps.json("score", "speech", ".") == {"version": 1, "words": 5, "word_error_rate": 0.6}
