# make install                            only set up .venv
# make run [ARGS="--profile standard"]    measure
# make check                              lint, and run the fast tests
# make test                               lint, and run every test that this host can
#
# Each sets up .venv first. The CUDA extra is chosen from the driver once, and kept in .venv/extra.

PYTHON ?= python3
# The tests import a small part of what is installed, and compile that once as they go.
unexport PYTHONDONTWRITEBYTECODE
BUILD_INPUTS := pyproject.toml setup.py \
	$(shell find allocators allocbench -name '*.pyx' -o -name '*.pxd' -o -name '*.h' -o -name '*.cpp')
FORMATTED := $(wildcard allocators/*.h allocators/backends/*.h allocators/backends/*.cpp \
	allocbench/launch/front/*.h allocbench/launch/front/*.cpp examples/*.cu scripts/*.cpp tests/native/*.c* tests/native/*.h)

.PHONY: install run check test test-alone lint clean
.DELETE_ON_ERROR:

run: install
	.venv/bin/allocbench run $(ARGS)

install: .venv/installed

check: lint
	.venv/bin/pytest -q -m "not gpu and not slow" -n auto --maxprocesses 4

test:
	$(MAKE) --no-print-directory -j2 lint test-alone
	.venv/bin/pytest -q -m "not gpu" -n 4 --dist worksteal

test-alone: .venv/tools-installed .venv-other/installed
	.venv/bin/pytest -q -m gpu
	.venv-other/bin/python -m pytest -q -m "not gpu" tests/allocators/test_contract.py

lint: .venv/tools-installed
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/clang-format --dry-run -Werror $(FORMATTED)
	.venv/bin/mypy
	.venv/bin/lint-imports

.venv/extra:
	$(PYTHON) -m venv .venv
	$(PYTHON) scripts/choose_extra.py > $@

.venv/installed: .venv/extra $(BUILD_INPUTS)
	.venv/bin/pip install -q -e ".[$$(cat .venv/extra)]"
	touch $@

.venv/tools-installed: .venv/extra $(BUILD_INPUTS)
	.venv/bin/pip install -q --no-compile -e ".[$$(cat .venv/extra),test,lint]"
	touch .venv/installed $@

# The contract tests also run under the extra that this host didn't choose, on .venv's build.
.venv-other/installed: .venv/extra pyproject.toml
	$(PYTHON) -m venv .venv-other
	$(PYTHON) scripts/list_requirements.py test $$(grep -q cu12 .venv/extra && echo cu13 || echo cu12) \
		> .venv-other/requirements.txt
	.venv-other/bin/pip install -q --no-compile -r .venv-other/requirements.txt
	touch $@

clean:
	rm -rf .venv .venv-other .asv build *.egg-info
	find allocators allocbench -name '*.so' -delete
