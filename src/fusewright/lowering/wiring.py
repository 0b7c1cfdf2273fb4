"""Which step reads which, for those who look at a compiled model."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from fusewright.ir import Value
from fusewright.lowering.memory import Buffer, View
from fusewright.lowering.region import Region
from fusewright.lowering.schedule import Host, Schedule, timed_steps
from fusewright.runtime.interface import Step


def wired(described: Sequence[Step], schedule: Schedule) -> list[Step]:
    """`described` has the schedule's `timed_steps`. Each reads all that has written its buffers."""
    inputs, outputs = (
        {_storage(place): name for name, place in ports.items()}
        for ports in (schedule.inputs, schedule.outputs)
    )
    writers: dict[Buffer | Value, list[int]] = defaultdict(list)
    result = []
    for number, (step, description) in enumerate(zip(timed_steps(schedule), described, strict=True)):
        read = dict.fromkeys(map(_storage, step.inputs if isinstance(step, Region) else step.operands))
        written = list(map(_storage, step.results if isinstance(step, Host) else [step.output]))
        result.append(
            replace(
                description,
                sources=tuple(sorted({writer for storage in read for writer in writers[storage]})),
                inputs=tuple(inputs[storage] for storage in read if storage in inputs),
                outputs=tuple(outputs[storage] for storage in written if storage in outputs),
                unfused=step.unfused if isinstance(step, Region) else "",
            )
        )
        for storage in written:
            writers[storage].append(number)
    return result


def _storage(place: View | Value) -> Buffer | Value:
    return place.buffer if isinstance(place, View) else place
