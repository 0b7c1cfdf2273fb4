"""Ranks sentences by how close their meaning is to a query, with all-MiniLM-L6-v2.

pip install huggingface_hub "tokenizers<1"
python examples/embeddings.py "a sleepy pet" "The cat naps on the sofa." "Interest rates rose again."
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import fusewright as fw

MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


def embed(engine: fw.Engine, tokenizer: Tokenizer, texts: list[str]) -> np.ndarray:
    """A unit vector for each text. One engine serves every batch size and length."""
    encodings = tokenizer.encode_batch(texts)
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    outputs = engine.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (outputs["last_hidden_state"] * mask[..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Print the sentences, those most like the query first.")
    parser.add_argument("query")
    parser.add_argument("sentences", nargs="+")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
    engine = fw.compile(hf_hub_download(MODEL, "onnx/model.onnx"))

    vectors = embed(engine, tokenizer, [arguments.query, *arguments.sentences])
    for likeness, sentence in sorted(zip(vectors[1:] @ vectors[0], arguments.sentences), reverse=True):
        print(f"{likeness:5.2f}  {sentence}")


if __name__ == "__main__":
    main()
