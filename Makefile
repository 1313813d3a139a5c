PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
CONSOLE_BUILD := server/matinee_server/http/static

.PHONY: install demo test lint format stubs constraints console check-console

install: $(INSTALLED)

# The interpreter is run, not only looked up: a version manager's shim may have no Python behind it.
$(BIN)/pip: .python-version
	@if $(PYTHON) -c '' 2>/dev/null; then \
		$(PYTHON) -m venv --clear $(VENV); \
	elif ! { command -v uv >/dev/null && uv venv --clear --seed --python $(PYTHON_VERSION) $(VENV); }; then \
		echo 'error: Matinee needs Python $(PYTHON_VERSION). Put $(PYTHON) on PATH, or install uv' \
			'(https://docs.astral.sh/uv/), which downloads it.' >&2; \
		exit 1; \
	fi

$(INSTALLED): $(BIN)/pip pyproject.toml constraints.txt
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	$(BIN)/matinee demo

test: lint
	$(BIN)/pytest --quiet --numprocesses auto

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: install
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

stubs: install
	$(BIN)/python -m grpc_tools.protoc -I proto --python_out=proto --grpc_python_out=proto \
		--plugin=protoc-gen-mypy=$(BIN)/protoc-gen-mypy --mypy_out=proto \
		--plugin=protoc-gen-mypy_grpc=$(BIN)/protoc-gen-mypy_grpc --mypy_grpc_out=proto \
		proto/matinee/v1/*.proto

console/node_modules: console/package-lock.json
	npm --prefix console ci --silent
	touch $@

# The built files are committed, so that installing Matinee needs no Node.js.
console: console/node_modules
	npm --prefix console run --silent lint
	npm --prefix console run --silent build

check-console: console
	@test -z "$$(git status --porcelain $(CONSOLE_BUILD))" || \
		{ echo 'error: $(CONSOLE_BUILD) is stale: run `make console`, and commit it.' >&2; exit 1; }

# Moves every pin to its latest release.
constraints: install
	$(BIN)/uv pip compile pyproject.toml --quiet --extra dev --upgrade --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt
