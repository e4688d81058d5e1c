import io
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count, islice
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from tokenizers import Tokenizer

from tilewise_apps.application import Application, Workbench
from tilewise_apps.basics import Array, Problem, Record, blaming, note
from tilewise_apps.downloads import pretrained
from tilewise_apps.service import Service
from tilewise_apps.texts import read_text

DEFAULT_MODEL = "openai/whisper-base"
LARGEST_MODEL_BYTES = 3 << 29
RATE, WINDOW, HOP = 16000, 400, 160
PIECE_SECONDS = 30
SECONDS_TO_FIND_A_PAUSE = 6
SHORTEST_SECONDS = 0.1
QUIETEST = 1e-4
"""Of full scale. Less is silence, or dither, in which Whisper would invent words."""


def mono(frames: Array) -> Array:
    """The mean, unless the channels cancel."""
    mean, loudest = frames.mean(1), frames[:, frames.std(0).argmax()]
    return np.asarray(mean if mean.std() > loudest.std() / 10 else loudest)


def pause_in(sound: Array, rate: int) -> int:
    """The middle of the quietest stretch near its end."""
    length, first = (
        max(round(SHORTEST_SECONDS * rate), 1),
        len(sound) - SECONDS_TO_FIND_A_PAUSE * rate,
    )
    energy = np.cumsum(np.square(sound[first:], dtype=np.float64))
    return int(first + (energy[length:] - energy[:-length]).argmin() + length // 2)


@contextmanager
def opened_sound(path: Path) -> Iterator[soundfile.SoundFile]:
    with (
        blaming(path, "give a WAV or FLAC file", OSError, soundfile.SoundFileError),
        path.open("rb") as stored,
        soundfile.SoundFile(stored if stored.seekable() else io.BytesIO(stored.read())) as file,
    ):
        yield file


def seconds_of(file: soundfile.SoundFile, path: Path) -> Iterator[Array]:
    """Up to any damage."""
    for second in count():
        try:
            frames = file.read(file.samplerate, "float32", always_2d=True)
        except soundfile.SoundFileError:
            if second == 0:
                raise
            return note(f"{path}: it cannot be read past {second} s, so the rest is left out")
        if not len(frames):
            return None
        yield mono(np.nan_to_num(frames))


def pieces_of(path: Path) -> Iterator[Array]:
    """Cut at pauses, at Whisper's rate, and within full scale. Silent ones are left out."""
    with opened_sound(path) as file:
        rate, rest = file.samplerate, np.zeros(0, np.float32)
        seconds, most = seconds_of(file, path), PIECE_SECONDS * rate
        while True:
            rest = np.concatenate(
                [rest, *islice(seconds, max(PIECE_SECONDS - len(rest) // rate, 0))]
            )
            if len(rest) < SHORTEST_SECONDS * rate:
                return
            sound, rest = np.split(
                rest, [pause_in(rest[:most], rate) if len(rest) >= most else most]
            )
            if sound.std() >= QUIETEST:
                yield soxr.resample(sound / max(np.abs(sound).max(), 1), rate, RATE)


def spectrogram_of(sound: Array, filters: Array) -> Array:
    """Whisper's: the logarithms of mel bands, over a range of 80 dB."""
    whole = np.pad(sound[: PIECE_SECONDS * RATE], (0, max(PIECE_SECONDS * RATE - len(sound), 0)))
    frames = sliding_window_view(np.pad(whole, WINDOW // 2, "reflect"), WINDOW)[:-1:HOP]
    power = np.abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1].astype(np.float32))) ** 2
    levels = np.log10(np.maximum(filters @ power.T, 1e-10))
    return np.asarray(np.maximum(levels, levels.max() - 8) / 4 + 1, np.float32)


def words_of(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.upper())


def edits_between(said: Sequence[str], heard: Sequence[str]) -> int:
    costs = list(range(len(heard) + 1))
    for row, word in enumerate(said, 1):
        above, costs = costs, [row]
        for i, other in enumerate(heard):
            costs.append(min(above[i] + (word != other), above[i + 1] + 1, costs[i] + 1))
    return costs[-1]


class Speech(Application):
    """Write down what is said in a WAV or FLAC file"""

    name = "speech"
    models = ("speech",)
    # Decoding goes on until every row has ended, so the graph cannot prove the rows independent.
    config = "max_batch_size: 256"
    takes = "AUDIO"
    is_timed_whole = False
    source_help = f"a Whisper model's name or folder (default: {DEFAULT_MODEL})"
    score_help = "a folder in LibriSpeech's layout"

    def __init__(self, service: Service) -> None:
        super().__init__(service)
        self.tokenizer = Tokenizer.from_str(self.about["tokenizer"])
        self.filters = np.array(self.about["filters"], np.float32)

    @classmethod
    def prepare(cls, bench: Workbench) -> Record:
        from tilewise_apps.whisper_export import export_whisper

        source = bench.source or DEFAULT_MODEL
        if pretrained("AutoConfig", source).model_type != "whisper":
            raise Problem(f"{source}: this is not Whisper; give one such as {DEFAULT_MODEL}")
        model = pretrained("AutoModelForSpeechSeq2Seq", source)
        if 4 * model.num_parameters() > LARGEST_MODEL_BYTES:
            raise Problem(
                f"{source}: it is too large for one ONNX file; give whisper-small at most"
            )
        if not hasattr(model.generation_config, "no_timestamps_token_id"):
            raise Problem(f"{source}: it lacks Whisper's generation_config.json; add that")
        export_whisper(model, bench.folder / "speech.onnx")
        return {
            "tokenizer": pretrained("AutoTokenizer", source).backend_tokenizer.to_str(),
            "filters": pretrained("AutoFeatureExtractor", source).mel_filters.T.tolist(),
            "first_special": model.generation_config.eos_token_id,
        }

    def __call__(self, given: Path) -> list[Record]:
        requests = (
            {"spectrogram": spectrogram_of(s, self.filters)[None]} for s in pieces_of(given)
        )
        words = []
        for (tokens,) in (answer["tokens"] for answer in self.service.stream("speech", requests)):
            if tokens[-1] < self.about["first_special"]:
                note(f"{given}: a piece has over {len(tokens)} tokens, and its end is left out")
            words += self.tokenizer.decode(
                tokens[tokens < self.about["first_special"]].tolist()
            ).split()
        return [{"text": " ".join(words)}] if words else []

    def describe(self, findings: list[Record]) -> str:
        return "".join(each["text"] for each in findings) or "no speech"

    def score(self, data: Path) -> dict[str, float]:
        errors = total = 0
        for transcript in sorted(data.rglob("*.trans.txt")):
            for name, text in re.findall(r"(?m)^(\S+)[ \t]+(.*)", read_text(transcript)):
                sound = transcript.with_name(f"{name}.flac")
                found = self(sound if sound.exists() else sound.with_suffix(".wav"))
                said, heard = words_of(text), words_of("".join(each["text"] for each in found))
                errors, total = errors + edits_between(said, heard), total + len(said)
        if total == 0:
            raise Problem(f"{data}: it has no transcript; give NAME.trans.txt beside the sounds")
        return {"words": total, "word_error_rate": errors / total}

    def usual_query(self, folder: Path) -> Callable[[], object]:
        noise = np.random.default_rng(0).normal(0, 0.1, 3 * 44100)
        soundfile.write(path := folder / "sound.flac", noise, 44100)
        return lambda: self(path)
