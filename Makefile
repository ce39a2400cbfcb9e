PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: demo test test-pages test-slow test-cluster test-cuda bench lint docs install

demo: $(READY)
	$(BIN)/decode-cli demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow and not browser"

# Needs Chromium, Firefox, their drivers and axe-core; see docs/development.md.
test-pages: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m browser tests/evaluation

test-slow: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 -m slow

# Needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2.
test-cluster: $(READY)
	OMP_NUM_THREADS=1 unshare --net $(BIN)/pytest tests/cluster

# Fails where there is no CUDA GPU. The tests of NCCL need two.
test-cuda: $(READY)
	FMRI_DECODE_TEST_ACCELERATOR=$${FMRI_DECODE_TEST_ACCELERATOR:-cuda} $(BIN)/pytest tests/cuda

bench: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/python benchmarks/speed.py
	$(BIN)/python benchmarks/two_processes.py
	$(BIN)/python benchmarks/gpu.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Any warning, such as that of a broken link, fails the build.
docs: $(READY)
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs --doctree-dir build/doctrees . site

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[dev]"
	touch $@
