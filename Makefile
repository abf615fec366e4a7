PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Generated code refuses runtimes older than its generator, so an old generator has its own venv.
GENERATOR := .tools/generator
OLDEST := .tools/oldest
# The oldest and the newest that are supported.
PYTHONS := 3.11 3.15
PROTOS := $(wildcard proto/ilstd_proto/v1/*.proto)

# One more worker than CI has cores, since many tests wait for disks and servers.
PYTEST := $(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder

.PHONY: demo kernels quick test test-long test-oldest test-wheel record-release soak lint docs proto check-proto

demo: $(VENV)/.plot ## Start a server, go from raw observations to error bars, restart it, and plot
	$(BIN)/ilstd demo

kernels: $(VENV)/.test ## Compile the kernels, with bounds checks and without
	$(BIN)/python -m tests.compile

quick: $(VENV)/.test ## Run the tests that are not marked slow
	NUMBA_BOUNDSCHECK=1 $(BIN)/python -c 'from ilstd_core.warmup import warm_up; warm_up()'
	$(PYTEST) -m 'not slow and not long'

test: kernels ## Run the tests, but for the long ones
	$(PYTEST) -m 'not long'

test-long: kernels ## Run the long tests
	$(PYTEST) -m long

test-oldest: $(OLDEST)/.ready ## Test serving and reading on the oldest dependencies and extras that are allowed
	NUMBA_CACHE_DIR=$(OLDEST)/cache $(OLDEST)/bin/pytest -p no:cacheprovider tests/server/test_sessions.py \
		tests/client/logs/test_files.py tests/client/logs/test_columns.py -k 'not far_over_one_message'

test-wheel: ## Install the wheel outside the checkout on each of PYTHONS, and run the README there
	set -e; place=$$(mktemp -d); trap 'rm -rf "$$place"' EXIT; unset PYTHONPATH; \
	$(PYTHON) -m pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir "$$place" .; \
	for version in $(PYTHONS); do \
		micromamba create --quiet --yes --prefix "$$place/$$version" --channel conda-forge python=$$version pip; \
		"$$place/$$version/bin/python" -m pip install --quiet "$$(echo "$$place"/*.whl)[plot,files,gym,onnx,backup]"; \
		"$$place/$$version/bin/python" -I tests/release/readme.py; \
	done

record-release: $(VENV)/.test ## Record this version's public names and stored files, for later ones to keep
	$(BIN)/python -m tests.release.record

soak: kernels ## Run the tests at their full sizes
	ILSTD_SOAK=1 $(PYTEST) --timeout 7200

lint: $(VENV)/.lint ## Check style, types and imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs ## Build the manual and the API reference into site/
	$(BIN)/mkdocs build

proto: $(GENERATOR)/.ready ## Generate the protocol's Python code
	$(GENERATOR)/bin/python -W ignore -m grpc_tools.protoc -Iproto --python_out=proto --pyi_out=proto $(PROTOS)
	$(GENERATOR)/bin/python -W ignore -m grpc_tools.protoc -Iproto --grpc_python_out=proto proto/ilstd_proto/v1/evaluator.proto

check-proto: proto ## Fail if the committed generated code is out of date
	git diff --exit-code -- proto/ilstd_proto/v1

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "ilstd needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.plot $(VENV)/.test $(VENV)/.lint $(VENV)/.docs: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@ $(if $(filter lint,$*),$(VENV)/.test $(VENV)/.docs) # That extra includes these.

$(GENERATOR)/.ready:
	$(PYTHON) -m venv $(GENERATOR)
	$(GENERATOR)/bin/python -m pip install --quiet --disable-pip-version-check grpcio-tools==1.59.5 'setuptools<80'
	touch $@

$(OLDEST)/.ready: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check --editable . hypothesis pytest pytest-timeout \
		openpyxl 'pandas==2.2.*' $$($(PYTHON) tests/support/oldest.py)
	touch $@
