"""Generated source compiles for real GPUs, to the instructions that it is meant to."""

import json
import os
import subprocess
import sys


def python(*arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), **variables}
    done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_kind_of_kernel_compiles_ahead_of_time(tmp_path):
    assembly = json.loads(python("-m", "cuda_backend.ahead_of_time", TRITON_CACHE_DIR=str(tmp_path)))
    assert {key.split()[-1] for key in assembly} == {
        "contraction",
        "window",
        "attention",
        "mapreduce",
        "indexing",
    }
    assert "wgmma" in assembly["cnn f16 sm_90 contraction"]
    assert "cp.async" in assembly["cnn f16 sm_90 contraction"]
    assert "ld.global.v4" in assembly["cnn f16 sm_90 window"]
    assert "f32.bf16.bf16" in assembly["transformer bf16 sm_90 attention"]
    assert "f32.f16.f16" in assembly["transformer f16 sm_80 contraction"]
    assert "f32.f16.f16" in assembly["quantized f16 sm_90 contraction"]
    assert "mma" not in assembly["cnn f32 sm_80 contraction"]  # It would round to TF32.


def test_the_back_end_imports_without_llvmlite():
    code = (
        "import sys, fusewright.pipeline.cuda, fusewright.cuda.executable; print('llvmlite' in sys.modules)"
    )
    assert python("-c", code).strip() == "False"
