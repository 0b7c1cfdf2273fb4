"""How PyTorch modules are built and loaded for timing. It runs in the exporter's environment."""

from collections.abc import Callable

import numpy as np

from fusewright.bench.engines import Job, Loaded, Tensors

#: One timed call runs each of these batch sizes in turn, through one compilation.
BATCHES = (2, 3)


def through_fusewright(job: Job) -> Loaded:
    from fusewright.dynamo import backend

    return _loaded(job, backend=backend)


def through_inductor(job: Job) -> Loaded:
    return _loaded(job, options={"freezing": True})


def eagerly(job: Job) -> Loaded:
    return _loaded(job, disable=True)


def _loaded(job: Job, **options: object) -> Loaded:
    import torch

    torch.set_num_threads(job.threads)
    torch.manual_seed(0)
    module, result_of = _built(job.model.source)
    compiled = torch.compile(module.eval(), **options)

    def run_batch(inputs: Tensors, size: int) -> np.ndarray:
        tensors = {name: torch.from_numpy(array[:size]) for name, array in inputs.items()}
        for tensor in tensors.values():
            torch._dynamo.maybe_mark_dynamic(tensor, 0)
        return result_of(compiled(**tensors)).numpy()

    @torch.no_grad()
    def run(inputs: Tensors) -> Tensors:
        return {f"batch of {size}": run_batch(inputs, size) for size in BATCHES}

    return Loaded(run, job.threads)


def _built(name: str) -> tuple[object, Callable]:
    """An untrained module, and what takes the tensor from its result."""
    import torch

    if name == "bert":
        import transformers

        return transformers.BertModel(transformers.BertConfig()), lambda result: result.last_hidden_state
    import timm

    module = timm.create_model(name)
    # Without statistics, signals fade to subnormal numbers, which slow some engines down.
    torch.optim.swa_utils.update_bn([torch.randn(2, 3, 224, 224)], module)
    return module, lambda result: result
