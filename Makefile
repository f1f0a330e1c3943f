PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
CAPTURES ?= ../shared/data/captures/labels.tsv

.PHONY: demo test lint bench model clean

demo: $(VENV)/installed
	$(BIN)/ids-daemon replay --sample

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadfile

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-test
	$(BIN)/python -m benchmarks.speed $(BENCH)

model: $(VENV)/installed
	$(BIN)/python models/build_default.py $(CAPTURES)

clean:
	rm -rf $(VENV) build dist

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
