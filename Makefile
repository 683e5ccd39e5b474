PYTHON ?= python3
VENV ?= .venv
#: Where experiments write. Running a target again resumes its output directory.
OUT ?= outputs
#: Further keys for `run`, as in: make regret ARGS="seeds=3 workers=1"
ARGS ?=

BIN := $(VENV)/bin
EXPERIMENTS := $(sort $(basename $(notdir $(wildcard conf/experiment/*.yaml))))

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo test test-slurm test-install lint reproduce reproduce-quick reproductions bench $(EXPERIMENTS)

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  %-16s %s\n", $$1, $$2}' Makefile
	@for name in $(EXPERIMENTS); do \
		printf '  %-16s %s\n' $$name "$$(sed -n 's/^summary: //p' conf/experiment/$$name.yaml)"; done

demo: $(VENV)/.run ## Set up, run FedSARSA with 40 agents, and print the figure's path
	$(BIN)/run algo=fedsarsa agents=40 $(ARGS)

test: $(VENV)/.dev ## Set up, and run the tests
	$(BIN)/pytest -q -n auto --dist worksteal

test-slurm: $(VENV)/.dev ## Run a sweep through a one-node Slurm (as root, with slurm-wlm and munge)
	$(BIN)/pytest -q -m slurm

test-install: $(VENV)/.dev ## Install from a wheel and from git, and run outside the checkout
	$(BIN)/pytest -q -m install

lint: $(VENV)/.dev ## Run ruff and mypy
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

reproduce: $(EXPERIMENTS) ## Run every experiment; resumes if stopped

reproduce-quick: ## The same, at sizes that take seconds
	$(MAKE) reproduce OUT=$(OUT)/quick ARGS="quick=true $(ARGS)"

reproductions: reproduce ## Then regenerate the figures and verdicts of docs/reproductions.md
	$(BIN)/python docs/renew_reproductions.py $(OUT)

$(EXPERIMENTS): $(VENV)/.sepsis
	$(BIN)/run -m experiment=$@ out=$(OUT)/$@ $(ARGS)

bench: $(VENV)/.bench ## Run the benchmarks and their baselines (needs a C compiler); ARGS names suites
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
