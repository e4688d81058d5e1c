"""Whisper as one ONNX model, from a spectrogram to tokens.

Its greedy decoding is a loop within the model, so the attention's keys and values, which are tens
of megabytes, never cross the network.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import compose, helper, numpy_helper
from torch import Tensor

from tilewise_apps.graphs import export

MOST_TOKENS = 224
NUMBER, TRUTH, REAL = onnx.TensorProto.INT64, onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT


def penalties_of(model: Any) -> Tensor:
    """What each of the first steps may not choose. The last row holds from then on."""
    rules = model.generation_config
    no_speech = rules.no_timestamps_token_id - 1
    allowed: list[Any] = [[rules.no_timestamps_token_id]]
    if getattr(rules, "is_multilingual", False):
        allowed[:0] = [list(rules.lang_to_id.values()), [rules.task_to_id["transcribe"]]]
    allowed[0].append(no_speech)
    words = set(range(rules.eos_token_id + 1)) - set(rules.suppress_tokens or ())
    allowed += [words - set(rules.begin_suppress_tokens or ()), words]
    penalties = torch.full((len(allowed), model.config.vocab_size), -torch.inf)
    for row, tokens in zip(penalties, allowed, strict=True):
        row[list(tokens)] = 0
    return penalties


def in_heads(attention: Any, rows: Tensor) -> Tensor:
    """Samples x heads x places x values."""
    return rows.reshape(rows.shape[0], -1, attention.num_heads, attention.head_dim).transpose(1, 2)


def attend(attention: Any, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    query = in_heads(attention, attention.q_proj(x) * attention.scaling)
    return attention.out_proj(((query @ keys).softmax(-1) @ values).flatten(1))


class Transcriber:
    def __init__(self, model: Any) -> None:
        self.model, self.decoder, self.rules = model, model.model.decoder, model.generation_config
        self.penalties = penalties_of(model)

    def listen(self, spectrogram: Tensor) -> tuple[Tensor, ...]:
        """A row of ends, the first token, an empty past, and each layer's keys and values."""
        heard, count = self.model.model.encoder(spectrogram)[0], spectrogram.shape[0]
        memories = []
        for attention in (layer.encoder_attn for layer in self.decoder.layers):
            memories.append(in_heads(attention, attention.k_proj(heard)).transpose(2, 3))
            memories.append(in_heads(attention, attention.v_proj(heard)))
        ends = torch.full((count, MOST_TOKENS), self.rules.eos_token_id)
        first = torch.full((count,), self.rules.decoder_start_token_id)
        return ends, first, heard[:, :0], *memories

    def step(self, place: Tensor, token: Tensor, *states: Tensor) -> tuple[Tensor, ...]:
        """From the past keys and values, and then those of `listen`, to the loop's next state."""
        half, decoder, end = len(states) // 2, self.decoder, self.rules.eos_token_id
        pasts, memories, presents = iter(states[:half]), iter(states[half:]), []
        x = decoder.embed_tokens(token) + decoder.embed_positions.weight[place[None]]
        for layer in decoder.layers:
            own, normed = layer.self_attn, layer.self_attn_layer_norm(x)
            presents += [
                torch.cat([next(pasts), f(normed)[:, None]], 1) for f in (own.k_proj, own.v_proj)
            ]
            keys, values = (in_heads(own, each) for each in presents[-2:])
            x = x + attend(own, normed, keys.transpose(2, 3), values)
            normed = layer.encoder_attn_layer_norm(x)
            x = x + attend(layer.encoder_attn, normed, next(memories), next(memories))
            x = x + layer.fc2(layer.activation_fn(layer.fc1(layer.final_layer_norm(x))))
        penalties = self.penalties[place[None].clamp(max=len(self.penalties) - 1)]
        best = (self.model.proj_out(decoder.layer_norm(x)) + penalties).argmax(1)
        is_over = (token == end) | (best == self.rules.no_timestamps_token_id - 1)
        chosen = torch.where(is_over, end, best)
        return (chosen != end).any(), chosen, *presents


def export_whisper(model: Any, path: Path) -> None:
    """Its `tokens` are the prompt's, those of the words, and then ends."""
    transcriber, config = Transcriber(model), model.config
    count = 2 * config.decoder_layers
    memories, pasts, presents = (
        [f"{n}{i}" for i in range(count)] for n in ("memory", "past", "present")
    )
    spectrogram = torch.zeros(2, config.num_mel_bins, 2 * config.max_source_positions)
    starts = ["ends", "first", "no_past"]
    export(model, transcriber.listen, path, starts + memories, 1, spectrogram=spectrogram)
    whole = compose.add_prefix(onnx.load(path), "e_", rename_inputs=False, rename_outputs=False)

    with torch.no_grad():
        _, token, _, *heard = transcriber.listen(spectrogram)
    states = {name: torch.zeros(2, 5, config.d_model) for name in pasts}
    states |= {name: each.contiguous() for name, each in zip(memories, heard, strict=True)}
    outputs = ["goes_on", "chosen", *presents]
    export(model, transcriber.step, path, outputs, 2, place=torch.tensor(5), token=token, **states)
    step = compose.add_prefix(
        onnx.load(path), "d_", rename_inputs=False, rename_outputs=False
    ).graph

    typed = helper.make_tensor_value_info
    body = helper.make_graph(
        [*step.node, helper.make_node("Identity", ["chosen"], ["said"])],
        "step",
        [typed("place", NUMBER, []), typed("went_on", TRUTH, []), typed("token", NUMBER, [None])]
        + [typed(name, REAL, [None, None, config.d_model]) for name in pasts],
        [typed("goes_on", TRUTH, []), typed("chosen", NUMBER, [None])]
        + [typed(name, REAL, None) for name in presents]
        + [typed("said", NUMBER, [None])],
    )
    lasts = [f"last{i}" for i in range(count + 1)]
    graph = whole.graph
    graph.node.extend(
        [
            helper.make_node(
                "Loop",
                ["most", "true", "first", *["no_past"] * count],
                [*lasts, "steps"],
                body=body,
            ),
            helper.make_node("Transpose", ["steps"], ["rows"]),
            helper.make_node("Concat", ["rows", "ends"], ["padded"], axis=1),
            helper.make_node("Slice", ["padded", "from", "to"], ["tokens"]),
        ]
    )
    constants = {"most": MOST_TOKENS, "true": True, "from": [0, 0], "to": [2**31, MOST_TOKENS]}
    graph.initializer.extend(numpy_helper.from_array(np.array(v), k) for k, v in constants.items())
    graph.initializer.extend(step.initializer)
    del graph.output[:], graph.value_info[:]
    graph.output.append(typed("tokens", NUMBER, ["n", MOST_TOKENS]))
    onnx.save(whole, path)
