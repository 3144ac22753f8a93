# `make` builds. `demo`, `shell` and `test` need root, and install the packages that they lack.

CARGO ?= cargo
PROFILE ?= release
CARGO_FLAGS = --locked --profile $(PROFILE)
# The end-to-end tests mostly wait for Slurm, so more of them run at once than there are cores.
TEST_THREADS ?= 8

BUILD_PACKAGES = build-essential libclang-dev libslurm-dev
TEST_PACKAGES = apache2-utils busybox-static curl debian-archive-keyring debootstrap docker-registry \
	iproute2 libpmix-dev munge openssl podman skopeo slurm-client slurmctld slurmd squashfs-tools

.PHONY: all demo shell test test-heavy lint tools clean

all:
	$(CARGO) build $(CARGO_FLAGS)

tools:
	@tests/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)

demo shell: tools
	$(CARGO) build $(CARGO_FLAGS) --bins --example demo
	$(CARGO) run $(CARGO_FLAGS) --example demo -- $@

test: tools
	RUST_TEST_THREADS=$(TEST_THREADS) $(CARGO) test $(CARGO_FLAGS) --no-fail-fast $(TESTS)

test-heavy: tools
	@tests/install-packages python3-pip
	$(CARGO) test $(CARGO_FLAGS) --no-fail-fast $(TESTS) -- --ignored --test-threads 1 heavy_

lint: tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(CARGO_FLAGS) --workspace --all-targets -- -D warnings

clean:
	$(CARGO) clean
