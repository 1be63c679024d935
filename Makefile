PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint install constraints

demo: .venv/installed
	$(BIN)/swm demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses=logical --maxprocesses=4 --dist=loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

# To upgrade: remove .venv, empty the file, and run `make test lint constraints`.
constraints: .venv/installed-dev
	echo '# The versions that the tests ran with, on Linux. `make constraints` writes this.' > $@.txt
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' >> $@.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or later is needed. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv .venv

.venv/installed: setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) '.[app]'
	@touch $@

.venv/installed-dev: setup.py constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
