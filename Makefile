# Needs only make and Python 3.11 to 3.13. Choose another Python with: make PYTHON=python3.12
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: install demo test hosts installs oldest benchmarks videos pins

install: .venv/installed

demo: .venv/installed
	$(BIN)/reverie train carracing --minutes 3 --out runs/demo
	$(BIN)/reverie eval runs/demo --episodes 20
	$(BIN)/reverie watch runs/demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

hosts: .venv/installed-dev
	unshare --net --mount --uts --pid --fork --mount-proc --kill-child \
		$(BIN)/python tests/isolated.py $(BIN)/pytest -m hosts tests/hosts

installs:
	PYTHON=$(PYTHON) bash tests/installs.sh

oldest: .venv/installed-dev
	PATH=$(CURDIR)/$(BIN):$$PATH bash tests/oldest.sh

benchmarks: .venv/installed-benchmarks
	$(BIN)/python benchmarks/start_up.py
	$(BIN)/python benchmarks/simulator.py
	$(BIN)/python benchmarks/strategies.py
	$(BIN)/python benchmarks/workers.py
	$(BIN)/python benchmarks/engines.py local
	$(BIN)/python benchmarks/aquarium.py
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/sizes.py
	$(BIN)/python benchmarks/play.py

videos: .venv/installed
	$(BIN)/reverie watch zoo:carracing --out docs/images/carracing.gif
	$(BIN)/reverie watch zoo:aquarium-coop --set env.max_steps=450 --out docs/images/aquarium.gif

pins: .venv/installed-dev
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal --upgrade \
		--python-version 3.11 --no-header --no-annotate --output-file constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 14) or sys.exit(\
		"Reverie needs Python 3.11 to 3.13. Try: make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Reverie into .venv"
	$(INSTALL) --editable .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[$*]'
	@touch $@
