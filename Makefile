MODEL ?= openai-community/gpt2
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: audit test test-slow test-released test-oldest test-gpu lint reference constraints

audit: $(VENV)/installed
	$(BIN)/pytest audits/ --model=$(MODEL) -m "not public" $(ARGS)

test: $(VENV)/installed build/trl
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

# Left out of CI for their time. Run them after a change to edges, or to the replications.
test-slow: $(VENV)/installed
	$(BIN)/pytest -m slow $(ARGS)

# The released specs on GPT-2, against the report that the release gave. Only rounding should differ.
test-released: $(VENV)/installed
	rm -rf build/released && mkdir -p build/released
	cp -r tests/released/specs build/released/audits && cp -r fixtures tests/released/fixtures build/released/
	$(BIN)/pytest build/released/audits --model=openai-community/gpt2 -m "not public" \
		--audit-baseline=tests/released/gpt2.json --audit-out=build/released/reports

# Only for the real chat templates that it ships, so it stays out of the environment.
build/trl: | $(VENV)/installed
	$(BIN)/pip install --quiet --no-deps --target $@ trl==1.20.0

# The hooks, on the oldest transformers that pyproject.toml allows.
OLDEST := $(shell sed -n 's/.*"transformers>=\([0-9.]*\).*/\1/p' pyproject.toml)
test-oldest: $(VENV)/installed
	$(BIN)/pip install --quiet --upgrade --no-deps --target build/oldest transformers==$(OLDEST)
	OMP_NUM_THREADS=1 PYTHONPATH=build/oldest $(BIN)/pytest -n auto --maxprocesses 4 tests/anatomy tests/edges tests/scoring -m "not real_model and not slow"

# Every kind against the CPU's results, then the shipped suite at 8B's shape. It downloads nothing.
test-gpu: $(VENV)/installed
	$(BIN)/python -c "import sys, torch; sys.exit(0 if torch.accelerator.is_available() else 'There is no GPU.')"
	export HF_HUB_OFFLINE=1; status=0; \
	$(BIN)/pytest -m gpu tests/test_every_kind.py || status=1; \
	$(BIN)/python -m benchmarks.card_suite || status=1; \
	exit $$status

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

reference: $(VENV)/installed
	$(BIN)/python -m docs.make_reference

# Pin what is installed now, less what differs from one platform's torch to another's.
constraints:
	$(BIN)/pip freeze --exclude-editable | grep -Eiv '^(nvidia|cuda|triton)' | sed 's/+cpu$$//' > constraints.txt

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
