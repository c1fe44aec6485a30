# pgenlib has no wheel for Python 3.15 yet.
PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALLER ?= $(BIN)/pip

.PHONY: install demo test lint fuzz crosscheck benchmark

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALLER) install --quiet --constraint constraints.txt --editable '.[test,lint]'
	touch $@

demo: install
	$(BIN)/hidemk simulate --out demo/cohort --force
	$(BIN)/hidemk run --bfile demo/cohort --pheno demo/cohort.pheno --covar demo/cohort.covar \
		--genes demo/cohort.gtf --out demo/results --force
	@echo "Discoveries (all columns: demo/results/discoveries.tsv; report: demo/results/report.html)"
	@cut -f 1-3,9,12,13,18,25,32,36,37 demo/results/discoveries.tsv | expand -t 12
	@echo "Planted variants"
	@cut -f 3 demo/cohort.causal | tail -n +2 | xargs

test: install
	$(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

fuzz: install
	$(BIN)/python scripts/fuzz.py --seconds 600

benchmark: install
	$(BIN)/python scripts/benchmark.py

# pandas-plink needs NumPy 1, so it has an environment of its own, on the last Python that NumPy 1 was built for.
CROSSCHECK_PYTHON ?= python3.12

crosscheck: install .venv-crosscheck/installed
	$(BIN)/python scripts/crosscheck.py --pandas-plink-python .venv-crosscheck/bin/python

.venv-crosscheck/installed:
	$(CROSSCHECK_PYTHON) -m venv .venv-crosscheck
	.venv-crosscheck/bin/pip install --quiet pandas-plink==2.3.2
	touch $@
