PYTHON ?= python3
BIN := .venv/bin
NOTEBOOKS := Tennis.ipynb Report.ipynb Tester.ipynb
EXAMPLES := $(wildcard examples/*.ipynb)
EXECUTE := $(BIN)/jupyter nbconvert --to notebook --execute --log-level WARN
PYTEST := $(BIN)/pytest --numprocesses 2

.PHONY: run run-training run-report setup lint checks test test-all test-oldest refresh

# Executes the notebooks into build/, so that the checkout stays clean.
run: .venv/.installed
	$(MAKE) --jobs 2 --no-print-directory run-training run-report

run-training:
	$(EXECUTE) --output-dir build Tennis.ipynb

# Meanwhile, the other core first compiles what Tennis.ipynb will need.
run-report:
	$(BIN)/python -c "from tennis_lab.graphs.program import load_kernels; load_kernels()"
	$(EXECUTE) --output-dir build Report.ipynb Tester.ipynb
	$(BIN)/tennis evaluate tennis
	rm -f build/report.html
	$(BIN)/tennis report build/Report.ipynb --out build/report.html

setup: .venv/.installed-dev

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Side by side, but after set-up, so that nothing runs while pip is changing .venv.
checks: setup
	$(MAKE) --jobs 2 lint run

test: checks
	$(PYTEST) -m "not slow"

test-all: checks
	$(PYTEST)

# The quick tests and the notebooks, on the oldest versions that pyproject.toml admits.
test-oldest:
	$(PYTHON) -m venv build/oldest
	$(PYTHON) tests/oldest_versions.py > build/oldest/requirements.txt
	build/oldest/bin/python -m pip install --quiet -r build/oldest/requirements.txt -e .
	$(subst $(BIN),build/oldest/bin,$(EXECUTE)) --output-dir build/oldest $(NOTEBOOKS)
	$(subst $(BIN),build/oldest/bin,$(PYTEST)) -m "not slow"

# Remakes the committed notebook outputs and the figures in img/.
refresh: .venv/.installed
	$(BIN)/python benchmarks/figures.py
	$(EXECUTE) --inplace --ExecutePreprocessor.record_timing=False $(NOTEBOOKS) $(EXAMPLES)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -r requirements.txt -e .
	touch $@

.venv/.installed-dev: requirements-dev.txt .venv/.installed
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@
