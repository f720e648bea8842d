# Each target does the set-up that it needs, so a fresh checkout takes only Python 3.10+ and a C++ compiler.

PYTHON ?= python3
VENV := .venv
BIN := $(CURDIR)/$(VENV)/bin
export PATH := $(BIN):$(PATH)

REQUIREMENTS := $(VENV)/requirements.stamp
INSTALLED := $(VENV)/installed.stamp

.PHONY: quickstart setup test test-full lint

quickstart: $(INSTALLED)
	$(BIN)/python examples/quickstart.py

setup: $(INSTALLED)

test: $(INSTALLED)
	$(BIN)/lit -sv test/lit
	$(BIN)/python -m pytest -n 2

test-full: $(INSTALLED)
	$(BIN)/lit -sv test/lit
	$(BIN)/python -m pytest -n 2 --full

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

define PRINT_REQUIREMENTS
import tomli
project = tomli.load(open("pyproject.toml", "rb"))
print(*project["build-system"]["requires"], *project["dependency-groups"]["dev"], sep="\n")
endef
export PRINT_REQUIREMENTS

# PyTorch goes first, so that the version of Triton in the dev group replaces any that it brings.
# CMake and Ninja are listed because pip fetches them only for an isolated build.
$(REQUIREMENTS): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install torch==2.13.0 tomli "cmake>=3.24" ninja
	$(BIN)/python -c "$$PRINT_REQUIREMENTS" > $(VENV)/requirements.txt
	$(BIN)/pip install -r $(VENV)/requirements.txt
	touch $@

# The install is editable, so only the native part calls for another.
$(INSTALLED): $(REQUIREMENTS) CMakeLists.txt $(wildcard dialects/*.td dialects/*.py lib/*)
	$(BIN)/pip install --no-build-isolation -Cbuild-dir=build/dev -e .
	touch $@
