PYTHON ?= python3
BIN := .venv/bin
# For the tests, which often wait for Ray. Their idle threads sleep, so as not to spin on each other's cores.
PROCESSES ?= 3

.PHONY: demo test test-fast test-cluster bench lint format lock

demo: .venv/installed
	$(BIN)/duoscope demo $(if $(DATA),"$(DATA)")

test: lint
	@which chromium chromium-browser google-chrome | grep -q . || $(BIN)/playwright install chromium
	$(BIN)/python -m compileall -q platform
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n $(PROCESSES) --dist loadgroup --no-loadscope-reorder $(ARGS)

# Every test that needs no Ray, server or browser.
test-fast: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m compileall -q platform
	OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup --no-loadscope-reorder -m "not services" $(ARGS)

# Needs root, iproute2, PostgreSQL and SeaweedFS. Whatever it starts ends with its namespaces.
test-cluster: .venv/installed
	unshare --net --mount --pid --fork --mount-proc --kill-child $(BIN)/pytest tests/multinode/test_cluster.py $(ARGS)

# All of them take about two hours on two cores.
bench: .venv/installed
	$(BIN)/python benchmarks/all.py $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers 2
	$(BIN)/lint-imports --no-logo

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Pins what is in .venv. torch's own pins choose the CUDA libraries, which differ between platforms.
lock:
	$(BIN)/pip freeze --exclude-editable | grep -viE '^(nvidia|cuda|triton)' > constraints.txt

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Needs Python 3.11 or newer: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
