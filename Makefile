# Each target installs what it needs in .venv, and does so again when pyproject.toml changes.

PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Each test process starts threads and compilers of its own, so more of them than this gain little.
PARALLEL := --numprocesses=auto --maxprocesses=4 --dist=worksteal
AGAINST ?= HEAD
GPU ?= cuda
LOWEST := build/lowest
# Between them, these use each dependency for what Glasswork needs of it.
LOWEST_TESTS := $(addprefix tests/, \
	cli/test_commands.py cli/test_devices.py devices/cuda/test_compiler.py devices/test_driver.py \
	devices/test_opencl.py execute/test_results.py onnx/test_hub.py onnx/test_microsoft.py onnx/test_files.py \
	onnx/test_backend.py \
	onnx/test_attention.py onnx/test_operators.py onnx/test_source.py support/test_console.py tensor/test_exchange.py \
	tensor/test_safetensors.py tuner/test_cluster.py view/test_documents.py view/test_drawing.py \
	view/test_server.py)

.PHONY: help demo test test-torch test-minilm test-lowest test-all test-gpu
.PHONY: cubins lint replay bench bench-gpu clean bytecode
# Two installs at once would corrupt the environment.
.NOTPARALLEL:

help:
	@echo "make demo        compile MiniLM, check its result and time it"
	@echo "make test        the fast tests"
	@echo "make test-torch  the tests that need PyTorch, which it installs"
	@echo "make test-minilm one real model, which it downloads, against ONNX Runtime"
	@echo "make test-lowest some tests with the lowest versions that pyproject.toml allows"
	@echo "make test-all    the slow tests too, which download models, and install PyTorch and other programs"
	@echo "make test-gpu    the tests of a GPU on cuda, or on GPU=opencl, and then make bench-gpu"
	@echo "make cubins      compile the six models for an H100, which needs no GPU, and check for spills"
	@echo "make lint        style, types and the layers of imports"
	@echo "make replay      compare the kernels of small graphs with HEAD's, or with those of AGAINST=REVISION"
	@echo "make bench       the benchmark; pass it arguments as ARGS='resnet50 --threads 1'"
	@echo "make bench-gpu   matmul, softmax and the six models on the GPU, beside PyTorch"
	@echo "make clean       remove .venv, the exported models and the tools' caches"

demo: $(VENV)/run.stamp
	$(BIN)/glasswork run hf:Xenova/all-MiniLM-L6-v2 --shape input_ids=1x128 --check --bench

test: bytecode
	$(BIN)/pytest $(PARALLEL)

test-torch: bytecode $(VENV)/torch.stamp
	$(BIN)/pytest $(PARALLEL) -m "" tests/torch tests/nn/test_against_pytorch.py tests/tensor/test_degenerate_rows.py

test-minilm: bytecode
	$(BIN)/pytest -m "" tests/test_real_models.py -k "not matches_pytorch"

test-lowest: bytecode $(LOWEST)/stamp
	$(LOWEST)/bin/pytest $(PARALLEL) $(LOWEST_TESTS)

test-all: bytecode $(VENV)/bench.stamp
	$(BIN)/pytest $(PARALLEL) -m ""

# The benchmark comes last, so that PyTorch is installed only for a GPU that is there and works.
# It checks the real models too, whose own tests would need PyTorch sooner.
test-gpu: $(VENV)/dev.stamp
	@$(BIN)/python -m benchmarks.gpu --device $(GPU) --probe
	TEST_GPU=$(GPU) $(BIN)/pytest $(PARALLEL) -m gpu --ignore tests/test_real_models.py --ignore tests/benchmarks
	@$(MAKE) --no-print-directory bench-gpu

cubins: $(VENV)/dev.stamp
	$(BIN)/python -m tools.cubins $(ARGS)

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

replay: $(VENV)/dev.stamp
	@mkdir -p build
	$(BIN)/python -m tools.replay_corpus build/corpus.gwtrace
	$(BIN)/glasswork replay build/corpus.gwtrace --against '$(AGAINST)' $(ARGS)

bench: $(VENV)/bench.stamp
	@$(BIN)/python -m benchmarks $(ARGS)

bench-gpu: $(VENV)/bench.stamp
	@$(BIN)/python -m benchmarks.gpu --device $(GPU) $(ARGS)

clean:
	rm -rf $(VENV) build dist .mypy_cache .ruff_cache .pytest_cache .import_linter_cache
	find src tests benchmarks -name __pycache__ -prune -exec rm -rf {} +

# Tests start hundreds of processes. Where Python may not write bytecode, each would parse the source again.
bytecode: $(VENV)/dev.stamp
	@$(BIN)/python -m compileall -q src

# pip arrives last, so an environment that was left half made is made again.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Glasswork needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/run.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

$(VENV)/dev.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	@touch $@

$(VENV)/torch.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[test-torch]'
	@touch $@

$(LOWEST)/stamp: pyproject.toml | $(VENV)/dev.stamp
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --compile-bytecode --resolution lowest-direct \
		--editable '.[cluster,cuda,opencl,test,view]'
	@touch $@

# OpenVINO reports each import to its maker unless its telemetry package is absent.
$(VENV)/bench.stamp: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[bench]'
	$(BIN)/pip uninstall --quiet --yes openvino-telemetry
	@touch $@
