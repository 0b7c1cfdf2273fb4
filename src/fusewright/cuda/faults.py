"""How the host learns that an index was out of range, without waiting for the rest of the run."""

from collections.abc import Mapping

from fusewright.cuda.device import Device
from fusewright.lowering.terms import out_of_range


class Refused(Exception):
    """The inputs do not suit the model. The message says why."""


class Faults:
    """Whoever queues steps marks the device after the last that may report."""

    def __init__(self, codes: Mapping[str, int], device: Device) -> None:
        self._origins, self._device = {code: origin for origin, code in codes.items()}, device
        #: What kernels know as `FAULT`.
        self.word = device.shared_word()
        self._code = self.word.numpy()

    def check(self) -> None:
        if self._origins:
            self._device.await_mark()
            if self._code[0]:
                raise Refused(out_of_range(self._origins[int(self._code[0])]))

    def clear(self) -> None:
        """After a run that ended early, whose steps may still be reporting."""
        if self._origins:
            self._device.mark()
            self._device.await_mark()
            self._code[0] = 0
