PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test test-cluster aws

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[test]'
	touch $@

demo: setup
	$(BIN)/raytrain demo

test: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/pytest $(ARGS)

test-cluster: setup
	tests/cluster/run $(ARGS)

aws: setup
	$(BIN)/python clusters/aws_setup.py $(BUCKET) $(SSH_FROM)
