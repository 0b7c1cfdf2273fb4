"""Answers a prompt with SmolLM2, whose keys and values grow in place in a stream.

pip install "tokenizers<1" "optimum-onnx[onnxruntime]"
optimum-cli export onnx -m HuggingFaceTB/SmolLM2-135M-Instruct --task text-generation-with-past smollm2
python examples/generation.py smollm2/model.onnx smollm2/tokenizer.json "What does a compiler do?"
"""

import argparse
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np
from tokenizers import Tokenizer

import fusewright as fw

END = "<|im_end|>"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"


def likeliest_tokens(engine: fw.Engine, prompt: list[int]) -> Iterator[int]:
    """The first call reads the whole prompt, and each later one a single token."""
    presents = [spec.name for spec in engine.outputs if spec.name.startswith("present")]
    stream = engine.stream(carry={name: name.replace("present", "past_key_values") for name in presents})
    new, length = prompt, len(prompt)
    while True:
        inputs = {
            "input_ids": [new],
            "attention_mask": np.ones((1, length), np.int64),
            "position_ids": [list(range(length - len(new), length))],
        }
        token = int(stream.run(inputs)["logits"][0, -1].argmax())
        yield token
        new, length = [token], length + 1


def main() -> None:
    parser = argparse.ArgumentParser(description="Print a language model's answer to a prompt.")
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=100, help="the most to generate")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(arguments.tokenizer)
    prompt, end = tokenizer.encode(CHAT.format(arguments.prompt)).ids, tokenizer.token_to_id(END)
    tokens = islice(likeliest_tokens(fw.compile(arguments.model), prompt), arguments.tokens)
    print(tokenizer.decode(list(takewhile(lambda token: token != end, tokens))))


if __name__ == "__main__":
    main()
