PYTHON ?= python3
BIN := .venv/bin

.PHONY: lab test lint notebooks ptx benchmark

lab: .venv/installed
	$(BIN)/workbench lab

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile --nbval --nbval-current-env

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

# Run every notebook again and save its outputs, which are what nbval compares with.
notebooks: .venv/installed
	$(BIN)/python scripts/run_notebooks.py notebooks/*.ipynb

# Compile the built-in kernels again, after any change under kernels/.
ptx: .venv/installed
	$(BIN)/python scripts/build_ptx.py

benchmark: .venv/installed-benchmark
	missed=0; for each in cpu explorers emulator tokens diagnosis distributed strain; do \
		$(BIN)/python -m benchmarks.$$each || missed=1; echo; done; exit $$missed

# Dependency groups need pip 25.1.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable ".[cuda,dask,mpi,test]"
	@# Only a CPU build of torch, if one is at hand: the default one is gigabytes.
	@$(BIN)/python -m pip install --quiet "torch==2.13.0+cpu" 2>/dev/null || \
		echo "No CPU build of torch is at hand, so its tests will skip. See docs/architecture.md."
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
