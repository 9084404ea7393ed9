PYTHON ?= python3
PIP = -m pip install --quiet
ARGS ?=
LOWEST ?= .venv-lowest

.PHONY: run test test-lowest lint bench docs gallery install

run: .venv/.base  ## Inspect the generated data, or what ARGS chooses
	.venv/bin/python run.py $(ARGS)

test: .venv/.installed
	.venv/bin/python -m pytest -n 2 --dist loadfile $(ARGS)

test-lowest: $(LOWEST)/.installed  ## With the lowest version of each dependency that we allow
	$(LOWEST)/bin/python -m pytest $(ARGS)

lint: .venv/.installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

bench: .venv-bench/.installed  ## The peers need another torch, so they have their own environment
	.venv-bench/bin/python -m benchmarks $(ARGS)

docs: .venv/.installed  ## The manual as a site, in site/; any warning fails it
	.venv/bin/mkdocs build

gallery: .venv/.installed  ## The pictures of docs/gallery.md
	.venv/bin/python docs/gallery.py

install: .venv/.installed

.venv/.base: pyproject.toml constraints.txt
	@echo "Installing densefeed into .venv. This takes a few minutes, most of them for torch."
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) -c constraints.txt -e .
	touch $@

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python $(PIP) -c constraints.txt -e ".[dev]"
	.venv/bin/python $(PIP) --no-deps imagecorruptions-imaug  # it would replace the headless OpenCV
	touch $@ .venv/.base

.venv-bench/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(PIP) -r benchmarks/requirements.txt -e .
	touch $@

$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/python $(PIP) uv
	$(LOWEST)/bin/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct -e ".[test]"
	touch $@
