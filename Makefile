PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-lowest lint

demo: $(VENV)/installed
	$(BIN)/bsbs fit --config configs/quickstart.yaml

test: $(VENV)/installed
	PYTHONDONTWRITEBYTECODE= OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadgroup

# The same tests with every dependency at its lowest declared version.
test-lowest:
	mkdir -p .venv-lowest
	sed -n '/^dependencies/,/^]/s/ *"\([a-z0-9-]*\)[^>]*>=\([0-9.]*\).*/\1==\2/p' pyproject.toml > .venv-lowest/pins.txt
	$(MAKE) test VENV=.venv-lowest PINS="--constraint .venv-lowest/pins.txt"

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile $(PINS) --editable ".[dev]"
	touch $@
