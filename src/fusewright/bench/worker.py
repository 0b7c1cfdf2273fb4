"""The program that holds one engine. `process.EngineProcess` starts it and is its only correspondent."""

import re
import statistics
import sys
import time
from pathlib import Path

from fusewright.bench.engines import Job, Loaded, Tensors, load
from fusewright.verify.child import serve


class Worker:
    """Each public method is a request that the parent can make."""

    _job: Job
    _loaded: Loaded

    def load(self, engine: str, job: Job) -> int | None:
        """Compiles the model, and answers with the engine's thread count."""
        self._job, self._loaded = job, load(engine, job)
        return self._loaded.threads

    def run(self) -> Tensors:
        """The outputs for the job's inputs."""
        return self._loaded.run(self._job.inputs)

    def cache_miss(self) -> str:
        """Why the model had to be compiled, or nothing."""
        return self._loaded.cache_miss()

    def time_slice(self, seconds: float) -> float:
        """The median latency over about `seconds` of running."""
        run, inputs = self._loaded.run, self._job.inputs
        deadline = time.perf_counter() + seconds
        run(inputs)  # untimed: the other engines have had the processor's caches since the last slice
        latencies: list[float] = []
        while (start := time.perf_counter()) < deadline or not latencies:
            run(inputs)
            latencies.append(time.perf_counter() - start)
        return statistics.median(latencies)

    def peak_memory(self) -> int:
        """The most bytes that this process has had resident."""
        if sys.platform == "win32":
            import psutil

            return int(psutil.Process().memory_info().peak_wset)
        import resource

        status = Path("/proc/self/status")
        # On Linux, getrusage would include the parent's memory at the time of the fork.
        if status.exists() and (found := re.search(r"VmHWM:\s*(\d+) kB", status.read_text())):
            return int(found[1]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


if __name__ == "__main__":
    serve(Worker())
