"""The kernels of one program. Each distinct one is compiled once, while the next are being generated."""

import hashlib
from concurrent.futures import Future
from dataclasses import replace
from typing import Any, Self

from fusewright.background import Background
from fusewright.cpu.kernels.attention import attention
from fusewright.cpu.kernels.contraction import contraction
from fusewright.cpu.kernels.costs import choose_winograd
from fusewright.cpu.kernels.kernel import Launch, Options
from fusewright.cpu.kernels.mapreduce import map_reduce
from fusewright.cpu.kernels.sequential import whole
from fusewright.cpu.kernels.transposition import swapped_axes, transposition
from fusewright.cpu.kernels.window import window
from fusewright.cpu.kernels.winograd import winograd
from fusewright.cpu.llvm import compile_object
from fusewright.lowering.region import Attending, Contraction, Region, Window
from fusewright.lowering.schedule import Whole

#: Setting LLVM up for a module costs about as much as a small kernel does.
KERNELS_PER_OBJECT = 4


class Library:
    def __init__(self, options: Options) -> None:
        #: The name of each step's kernel, and its arguments.
        self.launches: dict[Any, tuple[str, Launch]] = {}
        self._options, self._compiler = options, Background(1, "fusewright-llvm")
        self._names: set[str] = set()
        self._pending: list[str] = []
        self._objects: list[Future[bytes]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._compiler.close()

    def add(self, step: Region | Whole) -> tuple[str, Launch]:
        launch = self._generate(step)
        text = launch.function.text("KERNEL")
        name = f"{launch.kind.replace('-', '_')}_{hashlib.sha256(text.encode()).hexdigest()[:12]}"
        if name not in self._names:
            self._names.add(name)
            self._pending.append(text.replace("KERNEL", name, 1))
        if len(self._pending) == KERNELS_PER_OBJECT:
            self.flush()
        self.launches[step] = name, launch
        return name, launch

    def flush(self) -> None:
        if self._pending:
            self._objects.append(self._compiler.submit(compile_object, self._pending, self._options.isa))
            self._pending = []

    def objects(self) -> list[bytes]:
        self.flush()
        return [future.result() for future in self._objects]

    def _generate(self, step: Region | Whole) -> Launch:
        options = self._options
        if isinstance(step, Whole):
            return whole(step, options)
        match step.core:
            case Contraction() if directions := choose_winograd(step, options):
                launch = winograd(step, directions, options)
            case Contraction():
                launch = contraction(step, options)
            case Attending():
                launch = attention(step, options)
            case Window():
                launch = window(step, options)
            case None if axes := swapped_axes(step, options):
                launch = transposition(step, *axes, options)
            case _:
                launch = map_reduce(step, options)
        return replace(launch, bytes=step.traffic)
