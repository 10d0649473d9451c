PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= dev
INSTALLED := $(VENV)/.installed-$(EXTRAS)

.PHONY: demo test lowest lint stub reference tools bench

demo: $(VENV)/.installed  ## the main job, on the bundled corpus
	$(VENV)/bin/asrbatch run demo/corpus demo-out
	@echo 'To use the asrbatch command, first run: source $(VENV)/bin/activate'

test: $(INSTALLED)  ## the quick tests, or with SLOW=1 all; those that lack a program or data skip
	$(VENV)/bin/python -m pytest -n 2 --dist loadfile $(if $(SLOW),,-m 'not slow') $(ARGS)

lowest: $(INSTALLED)  ## a few tests, at the lowest versions that pyproject.toml allows
	UV=$(VENV)/bin/uv .ci/lowest $(VENV)/bin/python

lint: $(INSTALLED)
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

stub: $(INSTALLED)  ## after changing an option or a public name
	$(VENV)/bin/python tools/write_stub.py

reference: $(INSTALLED)  ## the API reference, from the docstrings
	$(VENV)/bin/python tools/write_reference.py

tools:  ## Kaldi, Slurm, an S3 server and the other programs that tests and benchmarks compare with
	.ci/install-tools --benchmarks

bench: $(VENV)/.installed-dev,peers  ## after `make tools`; writes the tables of docs/benchmarks.md
	$(VENV)/bin/python -m benchmarks --write $(ARGS)

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable '.[$*]'
	touch '$@' $(VENV)/.installed
