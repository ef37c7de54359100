PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
VIEWER := static/viewer/viewer.js
# One test process for each core, with one thread each.
PYTEST_OPTIONS := --numprocesses auto --maxprocesses 8 --dist loadfile --no-loadscope-reorder
# The tests start hundreds of processes, and each would otherwise compile the whole package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo serve test test-postgresql test-all check check-types check-style api-types

install: $(INSTALLED) $(VIEWER)

demo serve: install
	$(BIN)/python manage.py $@ $(OPTIONS)

test: install
	cd frontend && npm test
	OMP_NUM_THREADS=1 $(BIN)/pytest $(PYTEST_OPTIONS) -m "not extended" $(OPTIONS)

test-postgresql: install
	OMP_NUM_THREADS=1 $(BIN)/python -m tests.services $(PYTEST_OPTIONS) -m "not extended and not extended_on_postgresql" $(OPTIONS)

# An empty marker expression replaces the one before it, and selects every test.
test-all:
	$(MAKE) test test-postgresql OPTIONS="-m '' $(OPTIONS)"

check: check-types check-style

check-types: install
	$(BIN)/mypy

check-style: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/djlint --check --lint templates
	$(BIN)/lint-imports
	$(BIN)/python frontend/scripts/generate_api_types.py --check
	cd frontend && npm run check

api-types: $(INSTALLED) frontend/node_modules/.package-lock.json
	$(BIN)/python frontend/scripts/generate_api_types.py

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv --upgrade-deps .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -r requirements.txt
	touch $@

frontend/node_modules/.package-lock.json: frontend/package-lock.json
	cd frontend && npm ci --no-audit --no-fund

$(VIEWER): frontend/node_modules/.package-lock.json frontend/vite.config.ts $(shell find frontend/src -type f)
	cd frontend && npm run build
