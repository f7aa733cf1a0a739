# See docs/contributing.md.
PYTHON ?= python3
# The tests mostly wait, so there are more workers than cores.
WORKERS ?= 4
# KUBERNETES/PYTHON for test-matrix. These two cover the oldest and the newest of each.
LEGS ?= 1.34/3.11 1.25/3.13
SCHEDULES ?= 20000
# For the demo and the end-to-end tests: real, light, or auto, which falls back from real to light.
NODE ?= auto
# The lab runs as root. With `SUDO=` it uses a user namespace, which is enough for the light node.
SUDO ?= $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=$(PASSED))
PASSED := LAB_CACHE,LAB_KUBERNETES,CERT_MANAGER_BIN,PIP_INDEX_URL,http_proxy,https_proxy,no_proxy
BUILDER ?= $(firstword $(foreach tool,docker podman buildah,$(shell command -v $(tool))))
export LAB_CACHE ?= $(HOME)/.cache/acme-solver
export PYTHON
# Without cached bytecode, each of the hundreds of programs that the tests start takes seconds.
unexport PYTHONDONTWRITEBYTECODE

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
VENV := .venv
BIN := $(VENV)/bin
WORKING = $(PYTHON) tests/lab/progress.py
# uv is many times quicker than pip, but has to be told of pip's mirror.
UV_INSTALL = $(BIN)/uv pip install -q --system-certs --python $(BIN)/python \
	$$(mirror=$${PIP_INDEX_URL:-$$($(BIN)/pip config get global.index-url 2>/dev/null)}; \
	echo $${mirror:+--default-index=$$mirror})
# Root must leave no bytecode in a user's checkout.
AS_ROOT = $(SUDO) $(if $(SUDO),env PYTHONPYCACHEPREFIX=/var/cache/acme-solver) $(BIN)/python -m
PYTEST = $(BIN)/pytest -q --tb=short --durations=8 $(ARGS)

.PHONY: help demo test test-local test-integration test-e2e lint bench soak image manifests lock \
	test-matrix dist version setup-demo setup-test

help:
	@echo 'make demo                 see it work in a throwaway cluster'
	@echo 'make test                 run every test (or test-local, test-integration, test-e2e)'
	@echo 'make test-matrix          the same on the oldest and newest Kubernetes and Python'
	@echo 'make lint                 ruff, mypy and import-linter'
	@echo 'make bench [ARGS=NAME]    run the benchmarks; ARGS=--list names them'
	@echo 'make soak                 $(SCHEDULES) simulated schedules, then faults on the real node'
	@echo 'make image IMAGE=NAME     build the image with docker, podman or buildah'
	@echo 'make dist                 build the files of a release in dist/'
	@echo 'make manifests            regenerate the kustomize base, and each copy of the version'
	@echo 'make lock                 pin the newest versions in requirements.lock'

setup-demo setup-test: setup-%:
	@echo 'This installs what is missing: system packages with apt (named first), Python packages in'
	@echo '$(VENV), and Kubernetes, Helm, Traefik and (for tests) Vault in $(LAB_CACHE).'
	@bash tests/lab/setup.sh $*
	@$(MAKE) -s $(VENV)/installed
	@$(BIN)/python -m tests.lab tools $(if $(filter test,$*),--vault) >/dev/null

$(VENV)/installed: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11 ...")'
	@test -x $(BIN)/pip || $(WORKING) 'Making $(VENV)' $(PYTHON) -m venv $(VENV)
	@$(WORKING) 'Installing uv' \
		$(BIN)/pip install -q --disable-pip-version-check --constraint requirements.lock uv
	@$(WORKING) 'Installing the packages of requirements.lock' \
		$(UV_INSTALL) --no-deps -r requirements.lock
	@$(UV_INSTALL) --no-deps --no-build-isolation -e .
	@$(BIN)/uv pip check -q --python $(BIN)/python
	@touch $@

demo: setup-demo
	@$(AS_ROOT) tests.lab run --node $(NODE) $(BIN)/python -m tests.lab.demo

# The longest first, for `make --jobs`.
test: test-integration test-e2e test-local

test-local: setup-test
	$(PYTEST) -n $(WORKERS) --dist worksteal --ignore=tests/integration --ignore=tests/e2e

test-integration: setup-test
	$(AS_ROOT) tests.lab run $(PYTEST) -n $(WORKERS) --dist worksteal tests/integration

test-e2e: setup-test
	$(AS_ROOT) tests.lab run --node $(NODE) $(PYTEST) tests/e2e

# A venv points at one checkout's source, so its name tells checkouts apart.
test-matrix: $(VENV)/installed
	@failed=; for leg in $(LEGS); do \
		echo "Kubernetes $${leg%/*}, Python $${leg#*/}"; \
		python=$$($(BIN)/python -m tests.lab python $${leg#*/}) && \
		LAB_KUBERNETES=$${leg%/*} $(MAKE) --keep-going $(or $(PART),test) PYTHON=$$python \
			VENV=$(LAB_CACHE)/venv-$${leg#*/}-$$(pwd -P | cksum | cut -d ' ' -f 1) || \
		failed="$$failed $$leg"; \
	done; [ -z "$$failed" ] || { echo "Failed:$$failed"; exit 1; }

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup-test
	$(AS_ROOT) tests.benchmarks $(ARGS)

soak: setup-test
	$(BIN)/python -m tests.simulation --schedules $(SCHEDULES) --jobs $$(nproc)
	$(AS_ROOT) tests.soak.faults

image:
	$(if $(IMAGE),,$(error Name the image: make image IMAGE=registry.example.com/acme-solver:$(VERSION)))
	$(if $(BUILDER),,$(error None of docker, podman and buildah is installed))
	$(BUILDER) build --tag '$(IMAGE)' $(strip $(foreach name,BASE EXTRAS PLUGINS PIP_INDEX_URL, \
		$(if $($(name)),--build-arg '$(name)=$($(name))')) $(ARGS)) .

version:
	@echo $(VERSION)

dist: $(VENV)/installed
	rm -rf dist
	PATH="$$($(BIN)/python -m tests.lab tools):$$PATH" $(BIN)/python release/dist.py dist \
		$(if $(REPOSITORY),--repository='$(REPOSITORY)') $(if $(DOWNLOADS),--downloads='$(DOWNLOADS)')

manifests: $(VENV)/installed
	sed -i -E 's/^(version|appVersion): .*/\1: $(VERSION)/' manifests/chart/Chart.yaml
	sed -i -E 's|(/acme-solver:)[0-9]+(\.[0-9]+){2}|\1$(VERSION)|' \
		README.md docs/installing.md manifests/standalone/compose.yaml
	cp -r manifests/chart/crds manifests/chart/files
	"$$($(BIN)/python -m tests.lab tools)/helm" template acme-solver manifests/chart \
		--namespace acme-solver --set crds.enabled=false >manifests/base/controller.yaml

lock:
	folder=$$(mktemp -d) && trap 'rm -r $$folder' EXIT && $(PYTHON) -m venv $$folder && \
	$$folder/bin/pip install -q --upgrade pip && \
	$$folder/bin/pip install -q --no-compile '.[lexicon,postgresql]' uv --group dev && \
	{ head -n 1 requirements.lock; $$folder/bin/pip freeze --exclude acme-solver; } >$$folder/lock && \
	cp $$folder/lock requirements.lock
