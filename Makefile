PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= $(or $(shell command -v python$(PYTHON_VERSION)),python3)
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(PYTHON_VERSION)".split("."))))'
BIN := .venv/bin
READY := .venv/.ready
FAUST_READY := .venv/.faust-ready
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c requirements.lock
export PATH := $(abspath $(BIN)):$(PATH)
export LD_LIBRARY_PATH := $(abspath .venv/openmp)$(if $(LD_LIBRARY_PATH),:$(LD_LIBRARY_PATH))

.PHONY: bench bench-accuracy bench-deslib install demo test test-stack test-faults test-peers test-public reference lint lock

install: $(READY)

$(READY): requirements.lock pyproject.toml .python-version
	@$(PYTHON) $(CHECK_VERSION) || { echo "Afterward needs Python $(PYTHON_VERSION) or later, and \
		'$(PYTHON)' is older or missing. Install it, or pass its path: make PYTHON=/path/to/python" >&2; exit 1; }
	@# An environment that an older Python created is replaced.
	$(BIN)/python $(CHECK_VERSION) 2>/dev/null && [ -e $(BIN)/pip ] || $(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	$(INSTALL) --group dev -e .
	@# LightGBM needs the system's OpenMP. If there is none, use the copy in scikit-learn's wheel.
	$(BIN)/python -c 'import lightgbm' 2>/dev/null || { mkdir -p .venv/openmp && \
		cp .venv/lib/python*/site-packages/scikit_learn.libs/libgomp* .venv/openmp/libgomp.so.1; }
	touch $@

# aiokafka has no wheel for Python 3.15. Building it needs a C compiler and zlib's headers, which demo and test do not.
$(FAUST_READY): $(READY)
	tests/support/install.sh
	$(INSTALL) -r pyproject.toml --extra faust
	touch $@

demo: $(READY)
	$(BIN)/afterward demo

test: $(READY)
	$(BIN)/pytest -q -n 2

test-public: $(READY)
	$(BIN)/pytest -q -n 2 -m public

# `make test-faults FAULTS=short` runs the short form.
test-stack test-faults test-peers: test-%: $(FAUST_READY)
	tests/support/install.sh
	$(BIN)/pytest -q -m $* $(WORKERS)

# These tests mostly wait, so two workers, each with servers of its own, nearly halve the time.
test-stack: WORKERS := -n 2 --dist loadfile

# `make bench ROWS="state files" SCALE=0.1` runs some rows, at a tenth of their size.
bench: $(FAUST_READY)
	tests/support/install.sh
	$(BIN)/python -m benchmarks.performance $(ROWS) --scale $(or $(SCALE),1)

bench-accuracy: $(READY)
	$(BIN)/python -m benchmarks.accuracy "$(DATA)" $(STUDY)

bench-deslib: $(READY)
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target .venv/deslib --no-deps deslib==0.3.7
	PYTHONPATH=.venv/deslib $(BIN)/python -m benchmarks.accuracy.deslib_comparison

reference: $(READY)
	$(BIN)/python -m tools.reference

# mypy checks the Faust runtime against the library, so lint needs that extra.
lint: $(FAUST_READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(READY)
	$(BIN)/uv pip compile --quiet --universal --python-version $(PYTHON_VERSION) --all-extras --group dev \
		--no-header --no-annotate -o requirements.lock pyproject.toml
