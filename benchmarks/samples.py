"""Seeded inputs for the catalog's models, chosen so that outputs do not saturate and hide errors."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Inputs = dict[str, np.ndarray]

SENTENCE = "Sphinx of black quartz, judge my vow: 0123456789. Pack my box with five dozen liquor jugs. "
LINE_HEIGHT = 48
IMAGE_SHAPE = (1, 3, 224, 224)


def normal(*shape: int, seed: int = 0) -> Inputs:
    """Noise with the statistics of a normalised photograph, spectrogram or waveform."""
    return {"x": np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)}


def image(seed: int = 0) -> Inputs:
    """What an ImageNet classifier takes."""
    return normal(*IMAGE_SHAPE, seed=seed)


def noise(batch: int, height: int, width: int, seed: int = 0) -> Inputs:
    """Images of uniform noise in [−1, 1]."""
    return {"x": np.random.default_rng(seed).uniform(-1, 1, (batch, 3, height, width)).astype(np.float32)}


def text(batch: int, height: int, width: int, seed: int = 0) -> Inputs:
    """Images in [−1, 1] of lines of black text on white, each line starting at a different word."""
    line_height = max(1, min(height, LINE_HEIGHT))
    font = ImageFont.load_default(size=max(1, line_height * 2 // 3))
    words = SENTENCE.split()
    pages = np.empty((batch, 3, height, width), np.float32)
    for index in range(batch):
        page = Image.new("L", (width, height), color=255)
        for line in range(height // line_height):
            content = " ".join(words[(seed + index + 3 * line) % len(words) :] + words * 3)
            middle = (line + 0.5) * line_height
            ImageDraw.Draw(page).text((4, middle), content, fill=0, font=font, anchor="lm")
        pages[index] = np.asarray(page) / 127.5 - 1
    return {"x": pages}


def prompt(batch: int, length: int, seed: int = 0) -> Inputs:
    """Tokens that are in every model's vocabulary."""
    return {"input_ids": np.random.default_rng(seed).integers(1000, 30000, (batch, length), dtype=np.int64)}


def sentences(batch: int, length: int, seed: int = 0) -> Inputs:
    """Sentences for an encoder, whose last sixteenth is padding."""
    mask = np.tile(np.arange(length) < length - length // 16, (batch, 1)).astype(np.int64)
    return {"input_ids": prompt(batch, length, seed)["input_ids"] * mask, "attention_mask": mask}


def tokens(batch: int, length: int, seed: int = 0) -> Inputs:
    """Sentences for a BERT-like encoder, which also takes segment numbers."""
    return sentences(batch, length, seed) | {"token_type_ids": np.zeros((batch, length), np.int64)}


def continuation(ids: np.ndarray, past: int) -> Inputs:
    """What a decoder takes besides its cache, for a batch of tokens that follow `past` others."""
    batch, length = ids.shape
    return {
        "input_ids": ids,
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length, dtype=np.int64), (batch, 1)),
    }


def smollm2_cache(batch: int, past: int) -> Inputs:
    """The keys and values of `past` tokens in SmolLM2-135M: 30 layers of 3 heads of 64 channels."""
    random = np.random.default_rng(0)
    return {
        f"past_key_values.{layer}.{part}": random.standard_normal((batch, 3, past, 64), dtype=np.float32)
        for layer in range(30)
        for part in ("key", "value")
    }


def smollm2_step(batch: int, length: int, past: int, seed: int = 0) -> Inputs:
    """One call of SmolLM2-135M, on `length` new tokens."""
    return continuation(prompt(batch, length, seed)["input_ids"], past) | smollm2_cache(batch, past)


def audio_chunk(seed: int = 0) -> Inputs:
    """32 ms of sound and 4 ms of context for Silero VAD, with a recurrent state."""
    random = np.random.default_rng(seed)
    return {
        "input": random.normal(0, 0.1, (1, 576)).astype(np.float32),
        "state": random.normal(0, 0.1, (2, 1, 128)).astype(np.float32),
        "sr": np.array(16000, np.int64),
    }


def phonemes(length: int, seed: int = 0) -> Inputs:
    """An utterance for Piper, with both of its noise sources turned off."""
    return {
        "input": np.random.default_rng(seed).integers(14, 120, (1, length), dtype=np.int64),
        "input_lengths": np.array([length], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def named(name: str, *shape: int, seed: int = 0) -> Inputs:
    """Like `normal`, for an input of another name."""
    return {name: normal(*shape, seed=seed)["x"]}


def file_bytes(batch: int, seed: int = 0) -> Inputs:
    """The first and the last kilobyte of files, for Magika."""
    return {"bytes": np.random.default_rng(seed).integers(0, 256, (batch, 2048), dtype=np.int32)}


def styled_phonemes(length: int, seed: int = 0) -> Inputs:
    """An utterance and a voice for Kokoro."""
    random = np.random.default_rng(seed)
    return {
        "input_ids": np.pad(random.integers(43, 69, (1, length), dtype=np.int64), ((0, 0), (1, 1))),
        "style": random.normal(0, 0.15, (1, 256)).astype(np.float32),
        "speed": np.ones(1, np.float32),
    }


def decoder_step(layers: int, past: int, encoded: int, seed: int = 0) -> Inputs:
    """One token for the decoder of Whisper-tiny or T5-small, which both have six heads of 64 channels."""
    random = np.random.default_rng(seed)
    return prompt(1, 1, seed) | {
        f"past_key_values.{layer}.{side}.{part}": random.standard_normal((1, 6, length, 64), dtype=np.float32)
        for layer in range(layers)
        for side, length in (("decoder", past), ("encoder", encoded))
        for part in ("key", "value")
    }


def t5_step(past: int, encoded: int, seed: int = 0) -> Inputs:
    """For the file that holds both the first step and the later ones, behind an If."""
    return decoder_step(8, past, encoded, seed) | {
        **named("encoder_hidden_states", 1, encoded, 512, seed=seed),
        "encoder_attention_mask": np.ones((1, encoded), np.int64),
        "use_cache_branch": np.array([True]),
    }
