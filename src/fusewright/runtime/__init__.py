"""Running compiled programs. Of the large packages, this one imports only NumPy."""

import time

#: Lets the cache tell whether the source on disk is the one that this process runs.
IMPORTED_NS = time.time_ns()
