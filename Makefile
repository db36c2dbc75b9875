PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Many build images set this. The tests start hundreds of processes, and each would then compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo studies test test-slow lint test-unit test-integration test-in-background test-kubernetes test-cluster test-ipv6 test-models test-layouts chaos bench bench-operator format generate lock
MAKEFLAGS += --no-print-directory

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-18s %s\n", $$1, $$2}' Makefile

demo: $(INSTALLED) ## Benchmark a real engine on an embedded cluster, then stop it. Try ENGINE=vllm
	@hack/demo $(ENGINE)

studies: $(INSTALLED) ## Rehearse the five studies on the simulator, and write their reports. ARGS=5 does one
	@$(BIN)/python hack/studies.py $(ARGS)

test: $(INSTALLED) ## Run the lint and every tier of tests, but for the slow ones
	$(MAKE) --jobs 3 lint test-cluster test-in-background MARKS='not slow'
	$(MAKE) test-integration MARKS='not slow and not patient'
	$(MAKE) test-kubernetes MINORS=$(firstword $(OLDER_MINORS))

test-slow: ## The integration and cluster tests that `make test` leaves out
	$(MAKE) test-integration MARKS=slow
	$(MAKE) test-cluster MARKS=slow

# The cluster tests mostly wait. Tests that can wait for the CPU take what they leave, and report when they are done.
test-in-background:
	@log=$$(mktemp); \
	  chrt --idle 0 sh -c "$(MAKE) test-unit && $(MAKE) test-integration MARKS='not slow and patient' WORKERS=2" >$$log 2>&1; \
	  status=$$?; cat $$log; rm $$log; exit $$status

lint: $(INSTALLED) ## Style, types, import rules, drift of generated files, and breaking changes
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/python hack/generate.py --check
	$(BIN)/python hack/dashboards.py --check
	$(BIN)/python hack/surface.py --check

test-unit: $(INSTALLED) ## Pure logic
	$(BIN)/pytest -q -n 2 tests/unit $(ARGS)

# Side by side only where load generators can be put ahead of the rest; see tests/integration/busy_machine.
WORKERS = $(shell chrt --rr 1 true 2>/dev/null && echo 3 || echo 0)
test-integration: $(INSTALLED) ## Real processes and sockets, and a real API server; needs Linux, and root only to install system packages
	$(BIN)/python hack/tools.py kubernetes llama ollama s3 gitops
	$(BIN)/python hack/engines.py
	$(BIN)/python hack/grafana.py
	$(BIN)/python hack/model.py
	hack/system-packages integration
	$(BIN)/pytest -q -n $(WORKERS) --dist loadfile -m 'not more_models and not layouts$(if $(MARKS), and $(MARKS))' tests/integration $(ARGS)

test-models: $(INSTALLED) ## Embeddings, rerank, images and LoRA on real engines; downloads 700 MB of models
	$(BIN)/python hack/tools.py llama ollama
	$(BIN)/python hack/engines.py
	$(BIN)/python hack/model.py
	$(BIN)/python hack/more_models.py
	$(BIN)/pytest -q -m more_models tests/integration/test_real_models.py $(ARGS)

test-layouts: $(INSTALLED) ## Real engines as replicas behind routers, as prefill and decode, on two nodes, and tuned
	$(BIN)/python hack/engines.py
	$(BIN)/python hack/model.py
	$(BIN)/pytest -q -m layouts tests/integration/test_real_layouts.py tests/integration/test_real_tuning.py $(ARGS)

# The newest version is that of test-integration and test-cluster.
OLDER_MINORS := 1.29 1.30 1.31 1.32 1.33
MINORS ?= $(OLDER_MINORS)
test-kubernetes: $(INSTALLED) ## Install the chart and run benchmarks on each older API server. Try MINORS=1.31
	$(BIN)/python hack/tools.py kubernetes $(MINORS:%=kubernetes-%)
	set -e; for minor in $(MINORS); do \
	  echo "Kubernetes $$minor"; KUBERNETES_MINOR=$$minor $(BIN)/pytest -q -m every_kubernetes tests/integration $(ARGS); \
	done

test-cluster: $(INSTALLED) ## The built image and the chart on the embedded cluster; needs root
	$(BIN)/python hack/tools.py s3 ollama
	$(BIN)/python hack/engines.py --only vllm
	hack/images release
	hack/cluster during $(BIN)/pytest -q -m '$(MARKS)' tests/cluster $(ARGS)

test-ipv6: $(INSTALLED) ## Real engines and GPU figures on an embedded cluster that has only IPv6; needs root
	$(BIN)/python hack/tools.py ollama
	$(BIN)/python hack/engines.py --only vllm
	INFERBENCH_CLUSTER_IP_FAMILY=ipv6 hack/cluster during $(BIN)/pytest -q -m every_ip_family tests/cluster $(ARGS)

chaos: $(INSTALLED) ## Inject every fault at every moment of a run, on the embedded cluster. Try ARGS='--faults engine'
	$(BIN)/python hack/tools.py s3
	$(BIN)/python hack/engines.py --only vllm
	hack/cluster during $(BIN)/pytest -qs tests/cluster/test_chaos.py --every-moment $(ARGS)

bench: $(INSTALLED) ## Hold the load generator against the truth and its peers; needs two idle cores. Try ARGS=--help
	PYTHONPATH=hack $(BIN)/python benchmarks/bench.py $(ARGS)

bench-operator: $(INSTALLED) ## Time the operator on the embedded cluster, and among 1,000 finished and 50 running benchmarks
	PYTHONPATH=tests hack/cluster during $(BIN)/python benchmarks/operator_speed.py
	PYTHONPATH=tests $(BIN)/python benchmarks/operator_scale.py $(ARGS)

format: $(INSTALLED) ## Format the code
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

generate: $(INSTALLED) ## Write the CRDs, the field reference and the dashboards, and add what is new to surface.yaml
	$(BIN)/python hack/generate.py
	$(BIN)/python hack/dashboards.py
	$(BIN)/python hack/surface.py

LOCK := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock: $(INSTALLED) ## Pin the dependencies of pyproject.toml; ARGS=--upgrade moves them all
	printf 'jinja2\nvl-convert-python\n' | $(LOCK) --excludes - -o requirements.txt $(ARGS)  # the image draws no charts
	$(LOCK) --group dev -c requirements.txt -o requirements-dev.txt $(ARGS)
	$(BIN)/python hack/grafana.py --lock

$(INSTALLED): pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("inferbench needs Python 3.11 or newer: make PYTHON=...")'
	@echo "make: installing into .venv" >&2
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check -c requirements-dev.txt uv
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -r requirements-dev.txt -e .
	@touch $@
