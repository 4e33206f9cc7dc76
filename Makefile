PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)
# Without cached bytecode, each import of TensorFlow takes several times as long.
unexport PYTHONDONTWRITEBYTECODE
NOX = cd compat && "$(BIN)/python" -m nox
REFERENCE = $(VENV)/bin/python docs/reference.py | $(VENV)/bin/ruff format --stdin-filename reference.md
STUB = $(VENV)/bin/python docs/stub.py
READY = $(VENV)/ready

.PHONY: demo examples compare reference test lint matrix matrix-ci canary install-check \
	old-program bench lock fine-tune

demo: $(READY)  ## Train an embedding of Latin letters, and search other alphabets with it.
	$(VENV)/bin/python examples/demo.py

examples: $(READY)  ## Train two towers, and check that the comparison runs.
	$(VENV)/bin/python examples/two_towers.py
	$(VENV)/bin/python examples/compare_losses.py --losses ProxyAnchorLoss --epochs 1 --seeds 1

fine-tune: $(READY)  ## Download a sentence encoder, and fine-tune it for search. ARGS go to it.
	$(NOX) -s fine_tune -- $(ARGS)

compare: $(READY)  ## Compare the embedding losses on the demo's letters, with three seeds.
	$(VENV)/bin/python examples/compare_losses.py

reference: $(READY)  ## Write docs/reference.md, and the signatures for editors.
	$(REFERENCE) > docs/reference.md
	$(STUB) > safelosses/__init__.pyi

test: $(READY)  ## Run the quick tests on the newest TensorFlow. ARGS go to pytest.
	$(VENV)/bin/python -m pytest -q --disable-warnings --numprocesses=auto --dist=loadfile \
		-m "not lengthy" $(ARGS)

lint: $(READY)  ## Run the linter and the type checker, and check that the reference is current.
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(REFERENCE) | diff docs/reference.md -  # If it differs, `make reference`.
	$(STUB) | diff safelosses/__init__.pyi -

matrix: $(READY)  ## Test every release, or ONLY="2.1 2.8", but for those done. Write the table.
	$(NOX) -s matrix -- $(ONLY); status=$$?; "$(BIN)/python" support_table.py; exit $$status

matrix-ci: $(READY)  ## Run CI's part of the matrix.
	$(NOX) -s ci

canary: $(READY)  ## Test against today's releases with nothing pinned, and the nightly builds.
	$(NOX) -s canary

install-check: $(READY)  ## Install from a wheel and from git, on the oldest Python and a new one.
	$(NOX) -s install

old-program: $(READY)  ## Train a program written for Addons, after `install`.
	$(NOX) -s old_program

bench: $(READY)  ## Time every loss against its peers.
	$(NOX) -s bench

lock: $(READY)  ## Pin the environments again, or ONLY="tools 2.22".
	$(NOX) -s lock -- $(ONLY)

$(READY): pyproject.toml compat/locks/tools.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install -q uv==0.13.15
	$(VENV)/bin/uv pip install -q -p $(VENV) --no-deps -r compat/locks/tools.txt -e .
	touch $@
