# Every target installs what it needs into .venv first.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint demo-real test-real chaos bench lock system

demo: .venv/.runtime  ## up, ask, logs and down on simulated hosts
	@PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo.sh

test: .venv/.dev system
	$(BIN)/pytest -n 3 -q

test-slow: .venv/.dev system  ## Docker, faults and packaging
	scripts/install-docker.sh
	scripts/fetch-old-pips.sh
	scripts/fetch-collections.sh
	$(BIN)/pytest -n 3 -q -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo-real: .venv/.runtime  ## real vLLM on the CPU, with real KV transfer
	@PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo-real.sh

test-real: .venv/.dev system
	scripts/install-real.sh vllm ray sglang upstream
	$(BIN)/pytest -q -m real

chaos: .venv/.dev system  ## 1,000 rounds of faults; with RESULTS=FILE, a run that was cut short goes on
	$(BIN)/python -m tests.chaos $(if $(RESULTS),--results "$(RESULTS)")

bench: .venv/.dev system
	$(BIN)/python -m bench $(PARTS)

system:
	@scripts/system-packages.sh

lock: .venv/.dev
	$(BIN)/uv pip compile -q --universal --no-header --no-annotate --python-version 3.10 pyproject.toml --group dev -o requirements-dev.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -c requirements-dev.txt -e .
	@touch $@

.venv/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(BIN)/python -m pip install -q -r requirements-dev.txt -e .
	@touch $@ .venv/.runtime
