VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
FOUND = $(shell $(PYTHON) -c 'print("yes")' 2>/dev/null)

.PHONY: demo test lint

demo: $(VENV)/installed
	$(BIN)/bsbs fit --config configs/quickstart.yaml

test: $(VENV)/installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml $(VENV)/python-$(VERSION)
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

$(VENV)/python-$(VERSION):
	$(if $(FOUND),,$(error $(PYTHON) was not found. Install Python $(VERSION), or name it with PYTHON=/path/to/python))
	$(PYTHON) -m venv --clear $(VENV)
	touch $@
