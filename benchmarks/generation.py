"""`python -m benchmarks.generation [MODEL]`: greedy text from SmolLM2, in Fusewright and ONNX Runtime.

Both start from an empty cache and must choose the same tokens.
"""

import statistics
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Protocol

import numpy as np
import typer

import fusewright as fw
from benchmarks import catalog, samples
from fusewright.bench.results import Ratio
from fusewright.cli import options
from fusewright.cli.display import print_json, print_table
from fusewright.verify.oracle import Oracle

# "Explain how a compiler works." in the model's chat template, so that no tokenizer is needed.
# fmt: off
PROMPT = [
    1, 9690, 198, 2683, 359, 253, 5356, 5646, 11173, 3365, 3511, 308, 34519, 28, 7018, 411, 407, 19712, 8182,
    2, 198, 1, 4093, 198, 36971, 638, 253, 25316, 1806, 30, 2, 198, 1, 520, 9531, 198,
]
# fmt: on
EMPTY_CACHE = samples.smollm2_cache(batch=1, past=0)
CARRY = {name.replace("past_key_values", "present"): name for name in EMPTY_CACHE}
# Idle workers spin for a while, and would take a processor from the engine whose turn is next.
SETTLING_SECONDS = 0.3


class Stream(Protocol):
    def run(self, inputs: samples.Inputs) -> Mapping[str, np.ndarray]: ...

    def reset(self) -> None: ...


class OracleStream:
    """Carries the cache through ONNX Runtime as its clients do: each call's arrays feed the next."""

    def __init__(self, oracle: Oracle) -> None:
        self._oracle = oracle
        self.reset()

    def run(self, inputs: samples.Inputs) -> samples.Inputs:
        outputs = self._oracle.run(self._cache | inputs)
        self._cache = {past: outputs.pop(present) for present, past in CARRY.items()}
        return outputs

    def reset(self) -> None:
        self._cache = EMPTY_CACHE


@dataclass(frozen=True)
class Generation:
    tokens: list[int]
    prefill_seconds: float  # until the first token
    seconds_per_token: float  # after it


def generate(stream: Stream, count: int) -> Generation:
    """Continues the prompt by `count` tokens, each the most likely one."""
    stream.reset()
    text, past = list(PROMPT), 0
    times = [time.perf_counter()]
    for _ in range(count):
        logits = stream.run(samples.continuation(np.array([text[past:]], np.int64), past))["logits"]
        past = len(text)
        text.append(int(logits[0, -1].argmax()))
        times.append(time.perf_counter())
    return Generation(text[len(PROMPT) :], times[1] - times[0], (times[-1] - times[1]) / (count - 1))


def take_turns(streams: Mapping[str, Stream], count: int, rounds: int) -> dict[str, list[Generation]]:
    """Alternating between the engines exposes them to the same changes in the machine's speed."""
    generations: dict[str, list[Generation]] = {name: [] for name in streams}
    for stream in streams.values():
        generate(stream, count)  # warms up
    for _ in range(rounds):
        for name, stream in streams.items():
            time.sleep(SETTLING_SECONDS)
            generations[name].append(generate(stream, count))
    return generations


def main(
    model: Annotated[str, typer.Argument(help=", ".join(catalog.GENERATIVE))] = "smollm2",
    tokens: Annotated[int, typer.Option(min=2, help="How many tokens to generate.")] = 64,
    rounds: Annotated[int, typer.Option(min=1, help="How often each engine generates them.")] = 5,
    threads: options.Threads = None,
    as_json: options.Json = False,
) -> None:
    """Generate text with SmolLM2 in Fusewright and ONNX Runtime, and compare tokens and speed."""
    path = catalog.fetch(model)
    engine = fw.compile(path, threads=threads)
    streams = {
        "fusewright": engine.stream(carry=CARRY),
        "onnxruntime": OracleStream(Oracle(path, optimize=True, threads=engine.threads)),
    }
    generations = take_turns(streams, tokens, rounds)
    agree = len({tuple(run.tokens) for runs in generations.values() for run in runs}) == 1
    per_token = {name: [run.seconds_per_token for run in runs] for name, runs in generations.items()}
    engines = {
        name: {
            "prefill_seconds": statistics.median(run.prefill_seconds for run in runs),
            "tokens_per_second": 1 / statistics.median(per_token[name]),
            "tokens": runs[-1].tokens,
        }
        for name, runs in generations.items()
    }
    if as_json:
        print_json({"threads": engine.threads, "same_tokens": agree, "engines": engines})
    else:
        print_table(
            f"{model}: {tokens} tokens after a prompt of {len(PROMPT)}, threads: {engine.threads}",
            ["engine", ">prefill ms", ">tokens/s", ">relative time per token"],
            (
                [
                    name,
                    f"{result['prefill_seconds'] * 1e3:.1f}",
                    f"{result['tokens_per_second']:.1f}",
                    Ratio.of_pairs(per_token[name], per_token["fusewright"]),
                ]
                for name, result in engines.items()
            ),
        )
        print("The tokens are the same." if agree else "The tokens differ; --json lists them.")
    raise typer.Exit(0 if agree else 1)


if __name__ == "__main__":
    typer.run(main)
