BIN := .venv/bin
PYTEST := scripts/as-root.sh $(BIN)/python -m pytest $(ARGS)

# Live tests wait a third of the time, so three workers keep two cores busy. A file stays with one
# worker, since its tests share targets and sessions.
WORKERS ?= 3
SIDE_BY_SIDE := -n $(WORKERS) --dist loadfile --no-loadscope-reorder

# The heavy environments are installed uncompiled, since tests import a small part of them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bpf gpu-kit help demo test test-heavy test-all test-gpu lint bench setup
.NOTPARALLEL:

help: ## Show this list
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  make %-11s %s\n", $$1, $$2 }' Makefile
	@echo 'Each installs what it needs, and calls sudo itself. ARGS="…" goes to pytest or the benchmarks.'

demo: ## Train a small model, attach to it, print the hottest lines and serve the timeline
	@scripts/setup.sh demo
	@scripts/demo.sh

test: setup ## Run the quick tests
	$(PYTEST) $(SIDE_BY_SIDE) -m 'not heavy and not exhaustive and not gpu'

test-heavy: setup ## Run only the heavy tests, among them those on Linux 6.1 in QEMU
	@scripts/setup.sh heavy
	$(PYTEST) $(SIDE_BY_SIDE) -m 'heavy and not exhaustive'

test-all: setup ## Run every test, also on the other kernels and builds of torch
	@scripts/setup.sh all
	$(PYTEST) $(SIDE_BY_SIDE) -m 'not gpu'

test-gpu: ## Compare with torch.profiler on a real GPU; skips without one
	@scripts/setup.sh gpu
	$(PYTEST) -m gpu

gpu-kit: ## Make one archive that checks the tracer on a GPU machine with no network
	@scripts/setup.sh bench
	$(BIN)/python -m tests.gpu_kit.build $(ARGS)

lint: ## Check style, types and the layers, in Python and in the page
	@scripts/setup.sh lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent check

bench: ## Measure the overhead, beside torch.profiler and py-spy
	@scripts/setup.sh bench
	scripts/as-root.sh $(BIN)/python -m benchmarks $(ARGS)

bpf: ## Compile probes/bpf into the programs that ship with the package
	@scripts/setup.sh bench
	@scripts/setup-system.sh bpf
	$(BIN)/python scripts/compile_bpf.py

setup: ## Only install what the tests need
	@scripts/setup.sh test
