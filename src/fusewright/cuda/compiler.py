"""Hands generated source to Triton. Compiling needs no GPU, and Triton caches its results on disk."""

import hashlib
import linecache
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from fusewright.background import Background
from fusewright.cuda.kernels.source import Source
from fusewright.runtime.machine import available_processors

WARP = 32
_ALIGNED = [["tt.divisibility", 16]]


@cache
def function_of(source: Source) -> Any:
    """What `triton.jit` makes of the text. It reads a function's source back, as `inspect` finds it."""
    name = f"<fusewright {hashlib.sha256(source.text.encode()).hexdigest()}>"
    linecache.cache[name] = len(source.text), None, source.text.splitlines(keepends=True), name
    scope = {"__name__": __name__, "tl": tl} | ({"range": _range} if triton.knobs.runtime.interpret else {})
    exec(compile(source.text, name, "exec"), scope)
    return triton.jit(scope[source.name])


def _range(*bounds: Any) -> range:
    """Under NumPy 2.4 and later, the interpreter of Triton 3.6 cannot count up to an argument."""
    return range(*(bound if isinstance(bound, int) else bound.handle.data.item() for bound in bounds))


def compile_kernel(source: Source, capability: int) -> Any:
    """`capability` is 90 for sm_90."""
    pointers = {(n,): _ALIGNED for n, (_, kind) in enumerate(source.signature) if kind.startswith("*")}
    # Left to itself, the compiler would fuse a product into some of its uses and not into others.
    options = {"num_warps": source.warps, "num_stages": source.stages, "enable_fp_fusion": False}
    program = ASTSource(function_of(source), dict(source.signature), attrs=pointers)
    return triton.compile(program, target=GPUTarget("cuda", capability, WARP), options=options)


def compile_kernels(sources: Iterable[Source], capability: int) -> dict[Source, Any]:
    """Side by side, as most of the time is spent outside Python."""
    distinct = list(dict.fromkeys(sources))
    for source in distinct:  # Python's parser is better left to one thread.
        function_of(source).cache_key  # noqa: B018
    with closing(Background(min(available_processors(), len(distinct)), "fusewright-triton")) as threads:
        compiled = {source: threads.submit(compile_kernel, source, capability) for source in distinct}
        return {source: future.result() for source, future in compiled.items()}
