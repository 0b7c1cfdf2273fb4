"""Runs a model over Parquet files on Ray Data. Each input is the column of that name, with one sample a row.

pip install "ray[data]"
python examples/ray_data.py model.onnx inputs/ outputs/

With RAY_ADDRESS set it uses that cluster, whose machines need Fusewright and the two folders, but not the
model: the engine is pickled once, and each worker rebuilds it for its own processor.
"""

import argparse

import numpy as np
import ray

import fusewright as fw


class Predictor:
    """Adds a column for each output."""

    def __init__(self, engine: ray.ObjectRef) -> None:
        self._engine: fw.Engine = ray.get(engine)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        # A column of lists arrives as an array of arrays.
        inputs = {spec.name: np.stack(list(batch[spec.name])) for spec in self._engine.inputs}
        return batch | self._engine.run(inputs)


def main() -> None:
    parser = argparse.ArgumentParser(description="Write each row again, with the model's outputs added.")
    parser.add_argument("model")
    parser.add_argument("inputs")
    parser.add_argument("outputs")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="for each worker")
    parser.add_argument("--batch", type=int, default=32)
    arguments = parser.parse_args()

    # Ray counts processors but does not confine a worker to them, so the engine is told how many it has.
    engine = fw.compile(arguments.model, threads=arguments.threads)
    ray.data.read_parquet(arguments.inputs).map_batches(
        Predictor,
        fn_constructor_args=[ray.put(engine)],
        batch_size=arguments.batch,
        num_cpus=arguments.threads,
        compute=ray.data.ActorPoolStrategy(size=arguments.workers),
    ).write_parquet(arguments.outputs)


if __name__ == "__main__":
    main()
