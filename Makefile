PYTHON ?= python3
BIN := .venv/bin
GET := xargs -P 2 -I % sh -c 'sh % || echo "could not get: %"'
# The tests start hundreds of processes, and each would compile its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-fast test-real test-runners test-vms runners lint docs bench services

demo: .venv/base
	@$(BIN)/hostler demo

# Many tests only wait for a service, so there are more workers than a small machine has cores.
test: .venv/dev services
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

test-fast: .venv/dev
	$(BIN)/pytest -n auto -m "not slow"

# Both run in a network of their own, which needs root.
test-real: test-runners test-vms

# The real runner programs, on a Docker bridge and on QEMU.
test-runners: .venv/dev
	@! $(BIN)/python -m tests.real.programs || \
		printf '%s\n' scripts/services/gitea.sh scripts/services/vm.sh scripts/real/*.sh | $(GET)
	$(BIN)/pytest tests/real --ignore tests/real/vms -v -n 2 --dist loadfile --timeout 600 $(ARGS)

# Emulated machines, which take minutes each: the clouds' boot data, and baking.
test-vms: .venv/dev services
	$(BIN)/pytest tests/real/vms -v -n 2 --timeout 3600 $(ARGS)

runners: .venv/base
	$(BIN)/python scripts/real/runners.py

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	git ls-files -z '*.sh' .ci/run | xargs -0 shellcheck

# Writes the generated parts of the manual. A test fails while one is stale.
docs: .venv/dev
	$(BIN)/python scripts/key_tables.py
	$(BIN)/python scripts/state_diagrams.py

bench: .venv/dev services
	$(BIN)/python -m benchmarks $(ARGS)

# Each script gets one service without root if it can. The tests name those that are missing.
services: .venv/dev
	@printf '%s\n' scripts/services/*.sh | $(GET)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hostler needs Python 3.11 or later: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	@touch $@

.venv/dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ .venv/base
