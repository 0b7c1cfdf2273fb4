"""Seeded damage to Paddle, TensorFlow and TFLite files, most of which leaves them well formed."""

import json
import shutil
import struct
from pathlib import Path
from random import Random

from google.protobuf.message import Message

from fusewright.formats.paddle import messages as paddle
from fusewright.formats.tensorflow import messages as tensorflow

NUMBERS = [0, 1, 2, 3, 5, 7, -1, -2, 64, 1 << 16, 1 << 28, (1 << 31) - 1, -(1 << 31), 1 << 40, (1 << 63) - 1]
REALS = [0.0, -1.0, 0.5, 1e-30, 1e9, 1e30, float("inf"), float("nan")]
FILES = ["*.json", "*.pdmodel", "*.pdiparams", "saved_model.pb", "f[ru]*.pb", "variables.*", "*.tflite"]


def unpack_originals(folder):
    for archive in Path(__file__).parents[1].glob("*_format/fixtures.tar.xz"):
        shutil.unpack_archive(archive, folder, filter="data")


def mutant(seed, originals, folder):
    """A damaged file of one of the `originals`, among copies of its neighbours in `folder`."""
    random = Random(seed)
    original = random.choice(sorted(originals.rglob(FILES[seed % len(FILES)])))
    source = original.parents[original.stem == "variables"]
    path = shutil.copytree(source, folder / source.name) / original.relative_to(source)
    path.write_bytes(_mutated(original, random))
    return path


def _mutated(path, random):
    data = path.read_bytes()
    if random.random() < 0.1:
        return _with_other_bytes(data, random)
    match path.suffix:
        case ".json":
            document = json.loads(data)
            _change_one(list(_json_places(document)), random, others=[None, [], {}, "", 1.5, 3, True])
            return json.dumps(document).encode()
        case ".pdmodel":
            return _with_other_field(paddle.SCHEMA.parse("Program", data), random)
        case ".pb":
            kind = "SavedModel" if path.stem == "saved_model" else "Graph"
            return _with_other_field(tensorflow.SCHEMA.parse(kind, data), random)
    return _with_other_word(data, random)


def _with_other_bytes(data, random):
    start = random.randrange(len(data))
    rest = random.choice([b"", data[start + 1 :], data[start + 8 :]])
    return data[:start] + random.randbytes(1) + rest


def _with_other_word(data, random):
    """Sizes, indices and offsets are the words that hold small numbers."""
    words = struct.unpack_from(f"<{len(data) // 4}i", data)
    at = random.choice([at for at, word in enumerate(words) if abs(word) < 1 << 16] or [0])
    word = random.choice([*NUMBERS, words[at] + 1, words[at] - 1, words[at] + 4, random.choice(words)])
    return data[: 4 * at] + struct.pack("<I", word % (1 << 32)) + data[4 * at + 4 :]


def _with_other_field(message, random):
    _change_one(list(_message_places(message)), random)
    return message.SerializeToString()


def _json_places(item):
    """Each value, as its role, what holds it, its key there, and itself."""
    for key, value in item.items() if isinstance(item, dict) else enumerate(item):
        yield (key if isinstance(item, dict) else None, type(value)), item, key, value
        if isinstance(value, dict | list):
            yield from _json_places(value)


def _message_places(message):
    for field, content in message.ListFields():
        is_single = isinstance(content, Message | int | float | str | bytes)
        for key, value in [(field.name, content)] if is_single else enumerate(content):
            yield field.full_name, message if is_single else content, key, value
            if isinstance(value, Message):
                yield from _message_places(value)


def _change_one(places, random, others=()):
    """Chooses a role first, or nearly all changes would hit the names."""
    numbers = [place for place in places if type(place[3]) is int]
    role = random.choice(list(dict.fromkeys(role for role, *_ in random.choice([places, numbers or places]))))
    peers = [place for place in places if place[0] == role]
    _, holder, key, value = random.choice(peers)
    if isinstance(value, Message | dict | list) or random.random() < 0.1:
        return holder.ClearField(key) if isinstance(holder, Message) else holder.__delitem__(key)
    # Another's name makes cycles, dangling names and operators with the wrong operands.
    peer = random.choice(peers)[3]
    choices = {int: NUMBERS, float: REALS, bool: [not value]}.get(type(value), [peer, peer, peer, None])
    new = random.choice(others if others and random.random() < 0.2 else [peer, *choices])
    if isinstance(value, bytes):
        new = _with_other_word(value, random) if len(value) >= 4 else peer
    elif isinstance(value, str) and new is None:
        new = value[:-1]
    try:
        setattr(holder, key, new) if isinstance(holder, Message) else holder.__setitem__(key, new)
    except ValueError:  # The field is too narrow for it.
        _change_one(places, random, others)
