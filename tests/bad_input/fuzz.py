"""Prints a line of JSON with the outcome of each mutant of a kind, from the first seed up to the last."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from bad_input import framework_mutants, mutants
from bad_input.confinement import confined, use

from fusewright.formats.naming import FORMATS


def onnx_trial(seed):
    data, earlier = mutants.mutant(seed)
    return confined(use, data, partial(mutants.inputs_for, earlier=earlier), seconds=5)


def framework_trial(seed, originals):
    with TemporaryDirectory() as folder:
        path = framework_mutants.mutant(seed, originals, Path(folder))
        return confined(use, path, partial(mutants.inputs_for, earlier={}))


def report(trial, seeds):
    # Each child inherits the imports.
    case = mutants.originals()[0][0]
    use(case.model.SerializeToString(), lambda specs: case.inputs)
    for seed in seeds:
        outcome = trial(seed)
        fault = str(outcome) if isinstance(outcome, Exception) else None
        print(json.dumps({"seed": seed, "fault": fault, "ran": not (fault or outcome[-1])}), flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    kind, seeds = sys.argv[1], range(*map(int, sys.argv[2:4]))
    if kind == "onnx":
        report(onnx_trial, seeds)
    else:
        for format in FORMATS:
            format.module("reader")
        with TemporaryDirectory() as originals:
            framework_mutants.unpack_originals(originals)
            report(partial(framework_trial, originals=Path(originals)), seeds)
