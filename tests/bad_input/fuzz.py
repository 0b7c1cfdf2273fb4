"""Prints a line of JSON with the outcome of each mutant from the first seed up to the last."""

import json
import sys
import warnings
from functools import partial

from bad_input.confinement import confined, use
from bad_input.mutants import inputs_for, mutant, originals


def trial(seed):
    data, earlier = mutant(seed)
    return use(data, partial(inputs_for, earlier=earlier))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    # Each child inherits the cases and the imports.
    case = originals()[0][0]
    use(case.model.SerializeToString(), lambda specs: case.inputs)
    for seed in range(*map(int, sys.argv[1:3])):
        outcome = confined(trial, seed, seconds=5)
        fault = str(outcome) if isinstance(outcome, Exception) else None
        print(json.dumps({"seed": seed, "fault": fault, "ran": not (fault or outcome[-1])}), flush=True)
