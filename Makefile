# Each target does its own set-up. It needs Linux, and Python 3.11 or later as $(PYTHON).
PYTHON ?= python3
BIN := .venv/bin
# More workers than cores, since lab tests wait a lot. RECORD=1 writes the tests' times into durations.txt.
PYTEST := $(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder $(if $(RECORD),--record)
# Without bytecode, each process spends two seconds compiling etcdlift.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-share test-hosts test-systemd test-containers test-faults soak lint proto generate bench clean

# Its report stays in the project, under build.
demo: export XDG_STATE_HOME ?= $(CURDIR)/build
demo: .venv/.lab
	$(BIN)/etcdlift demo

test: .venv/.dev
	$(PYTEST) -m "not (slow or systemd or containers or faults or soak)"

# FILES=tests/hops takes only those.
test-slow: .venv/.dev
	$(PYTEST) -m slow $(FILES)

# What CI runs of the slow tests and the fault matrix. COMMIT is the count of commits.
# Some of them begin only if they can end before DEADLINE, which is in seconds since 1970.
test-share: COMMIT ?= $(shell git rev-list --count HEAD)
test-share: .venv/.dev
	FAULT_SAMPLE=1 FAULT_SCENARIOS=3 FAULT_SEED=$(COMMIT) \
	    $(PYTEST) -n 3 --dist loadgroup --share $(COMMIT) --deadline $(or $(DEADLINE),0)

# The next two in one run.
test-hosts: .venv/.dev
	$(PYTEST) -n 2 tests/systemd tests/containers

# As root, with debootstrap and systemd-container.
test-systemd: .venv/.dev
	$(PYTEST) -n 2 tests/systemd

# The same needs. The kubelet, containerd, podman and docker are installed only inside the test hosts.
# One test takes as long as all the others, so it has a worker to itself.
test-containers: .venv/.dev
	$(PYTEST) -n 2 --dist loadgroup tests/containers

# Every crash point. SAMPLE=3 SCENARIOS=5 SEED=7 takes three each of five scenarios.
# FAULT_POINT=swap takes the points that match, and ONLY=restore the scenarios.
test-faults: .venv/.dev
	FAULT_SAMPLE=$(SAMPLE) FAULT_SCENARIOS=$(SCENARIOS) FAULT_SEED=$(SEED) \
	    $(PYTEST) -n 3 --dist load -rfEP --show-capture=stdout -k "$(ONLY)" tests/faults

# RUNS random histories, with the seeds from SEED on. As root it also fills disks and mounts them.
# AMONG=500 takes, among so many seeds, those that promise most new pairs. RELEASE runs that commit's commands.
soak: .venv/.dev
	SOAK_SEED=$(SEED) SOAK_RUNS=$(RUNS) SOAK_AMONG=$(AMONG) SOAK_RELEASE=$(RELEASE) \
	    $(PYTEST) -n $(if $(filter 1 2 3,$(RUNS)),$(RUNS),4) --dist load --maxschedchunk 1 \
	    -rfEP --show-capture=stdout -m soak tests/soak

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

# After a change to records.proto. Commit what it writes.
proto: .venv/.dev
	$(BIN)/python -m grpc_tools.protoc -I etcdlift/etcd -o etcdlift/etcd/records.binpb records.proto

# After a change to an operation's parameters or to the cluster file. Commit what it writes.
generate: .venv/.dev
	$(BIN)/python -m etcdlift.cli.flags
	$(BIN)/python -m tests.manual.commands
	$(BIN)/python -m tests.manual.deployments
	$(BIN)/python -m tests.manual.python_page
	$(BIN)/python -m tests.cluster_file.reference

bench: .venv/.dev
	for name in $(or $(BENCH),migration commands increments fleet); do $(BIN)/python -m benchmarks.$$name $(ARGS) || exit; done

# The extra `dev` includes `lab`.
.venv/.lab .venv/.dev: .venv/.%: pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e '.[$*]'
	$(BIN)/python -m compileall -q etcdlift etcdlift/flows/ etcdlift/tasks/ etcdlift/blocks/
	touch .venv/.lab $@

clean:
	rm -rf .venv build dist
