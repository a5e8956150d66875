# Needs Python 3.15, Java 25 and make. Every target installs what else it needs.
PYTHON ?= python3.15
BIN := .venv/bin
# Wheels only, so that a missing one fails at once with its name. PySpark publishes none, and has nothing to compile.
INSTALL := $(BIN)/uv pip install --quiet --only-binary :all: --no-binary pyspark --no-binary coldlift

.PHONY: install demo test test-slow test-oldest picture lint lock

install: .venv/installed

$(BIN)/uv: .python-version
	@command -v $(PYTHON) >/dev/null || { echo "$(PYTHON) was not found. Install Python 3.15, or pass PYTHON=PATH to make." >&2; exit 1; }
	@$(PYTHON) -m venv --clear .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --only-binary :all: --constraint requirements-dev.txt uv

.venv/installed: $(BIN)/uv pyproject.toml requirements-dev.txt
	@echo "Installing into .venv; the first time takes about a minute."
	@$(INSTALL) --python $(BIN)/python --requirement requirements-dev.txt --editable .
	@touch $@

demo: install
	@$(BIN)/coldlift demo

# One Spark session leaves a third of two cores idle.
test: install
	$(BIN)/pytest -m "not slow" --numprocesses 2 --dist loadfile

test-slow: install
	$(BIN)/pytest -m slow

# Python 3.12 and the libraries of requirements-oldest.txt. Spark 4.0 does not start on Java 25: it needs 17 or 21.
OLDEST := .venv/oldest
OLDEST_PYTHON ?= 3.12
OLDEST_JAVA_HOME ?= $(firstword $(wildcard /usr/lib/jvm/*-17-* /usr/lib/jvm/*-21-* \
	$(foreach version,17 21,/Library/Java/JavaVirtualMachines/*-$(version).jdk/Contents/Home)))

# uv finds that Python, or downloads it. PYENV_VERSION lets it see one that pyenv has installed.
$(OLDEST)/installed: $(BIN)/uv pyproject.toml requirements-oldest.txt
	@PYENV_VERSION=3.12 $(BIN)/uv venv --quiet --clear --python $(OLDEST_PYTHON) $(OLDEST)
	@$(INSTALL) --python $(OLDEST)/bin/python --requirement requirements-oldest.txt --editable '.[spark,dev]'
	@touch $@

# PySpark 4.0 does not close its sockets.
test-oldest: $(OLDEST)/installed
	@test -n "$(OLDEST_JAVA_HOME)" || { echo "Spark 4.0 needs Java 17 or 21. Pass its directory to make as OLDEST_JAVA_HOME." >&2; exit 1; }
	JAVA_HOME="$(OLDEST_JAVA_HOME)" $(OLDEST)/bin/pytest -W ignore::ResourceWarning \
		tests/config tests/engine tests/inputs tests/model/test_ranker_io.py tests/policy tests/serving tests/transforms \
		tests/pipeline/admin/test_forget.py tests/pipeline/admin/test_maintain.py tests/pipeline/admin/test_pause.py \
		tests/pipeline/daily/test_published_days.py tests/pipeline/test_formats.py tests/test_entry_points.py

# The README's picture: the top of the demo's report. Needs Chromium, which runs as root only without its sandbox.
CHROMIUM ?= chromium
picture: demo
	$(CHROMIUM) --headless --disable-gpu --disable-background-networking --hide-scrollbars \
		$$(test "$$(id -u)" = 0 && echo --no-sandbox) --window-size=1120,1255 --screenshot=docs/report.png demo/report.html

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the latest release of every dependency, for every supported Python and platform.
lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra spark --extra dev --upgrade --universal --python-version 3.12 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file requirements-dev.txt
