PYTHON ?= python$(shell cat .python-version)
MODELS ?= ocr_rec
BIN := .venv/bin

.PHONY: bench check docs gpu

# Times real models beside ONNX Runtime and OpenVINO, as in: make bench MODELS="ocr_det resnet50"
bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(MODELS)

# On a GPU: the CUDA back end's tests, then its benchmark, as in: make gpu GPU_BENCH="resnet50 --batch 1"
gpu: .venv/installed-bench-gpu
	$(BIN)/pytest tests/cuda_backend -n auto --maxprocesses 8
	$(BIN)/python -m benchmarks.gpu $(GPU_BENCH)

# Lint, formatting, types, import rules and tests.
check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# Writes the two pages and the chart that are generated.
docs: .venv/installed-dev
	$(BIN)/fusewright passes --markdown > docs/passes.md
	PYTHONPATH=tests $(BIN)/python -m runtime.operators_page > docs/operators.md
	$(BIN)/python -m benchmarks.chart > docs/speed.svg

# Installs the package with one of its extras, and again whenever the requirements change.
.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
