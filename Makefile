# `make` builds, and `make install`, `deb` and `rpm` ship what it built: see docs/install.md.
# The demo and the tests need root, and install the Debian packages that they lack.

CARGO ?= cargo
PROFILE ?= release
CARGO_FLAGS = --locked --profile $(PROFILE)
BUILD ?= $(or $(CARGO_TARGET_DIR),target)/$(PROFILE:dev=debug)
PROGRAM = $(BUILD)/pyxis
# Unlike the copy beside the program, this one is also kept fresh by `cargo test`.
PLUGIN = $(BUILD)/deps/libspank_pyxis.so

prefix ?= /usr/local
bindir ?= $(prefix)/bin
libdir ?= $(prefix)/lib
datadir ?= $(prefix)/share
zshdir ?= $(datadir)/zsh/site-functions
SHARE = $(DESTDIR)$(datadir)

VERSION ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
MAINTAINER ?= pyxis-rs <packages@pyxis-rs.example>
PACKAGES ?= $(BUILD)/packages
STAGE = $(abspath $(PACKAGES))/stage-$@

# The end-to-end tests mostly wait for Slurm, so more of them run at once than there are cores.
TEST_THREADS ?= 8
TEST = RUST_TEST_THREADS=$(TEST_THREADS) $(CARGO) test $(CARGO_FLAGS) --no-fail-fast

VM_PLATFORMS ?= 24.11 26.05 linux-5.10

BUILD_PACKAGES = build-essential libclang-dev libslurm-dev
TEST_PACKAGES = apache2-utils bindfs buildah busybox-static curl debian-archive-keyring debootstrap \
	docker-registry iproute2 libpmix-dev munge openssh-client openssl podman procps python3-pip-whl rsync skopeo \
	slurm-client slurmctld slurmd squashfs-tools squashfuse umoci xz-utils
PACKAGING_PACKAGES = lintian rpm rpmlint
AARCH64_PACKAGES = cpio debian-archive-keyring gcc-aarch64-linux-gnu libc6-dev-arm64-cross mmdebstrap \
	qemu-user xz-utils
BENCH_PACKAGES = charliecloud-runtime isal python3-pip skopeo time umoci

.PHONY: all install install-enroot uninstall deb rpm tools demo shell test test-packages test-releases \
	test-vm test-heavy test-gpu test-aarch64 soak bench lint clean

all:
	$(CARGO) build $(CARGO_FLAGS)

# Builds only if nothing has been built, so that root needs no cargo after `make`.
$(PROGRAM):
	$(CARGO) build $(CARGO_FLAGS)

install: $(PROGRAM)
	install -D -m 755 $(PROGRAM) "$(DESTDIR)$(bindir)/pyxis"
	install -D -m 644 $(PLUGIN) "$(DESTDIR)$(libdir)/slurm/spank_pyxis.so"
	install -D -m 644 -t "$(SHARE)/pyxis" plugstack/pyxis.conf plugstack/pyxis.toml packaging/apparmor
	sed -i 's|/usr/local/lib/|$(libdir)/|' "$(SHARE)/pyxis/pyxis.conf"
	sed -i 's|/usr/local/bin/|$(bindir)/|' "$(SHARE)/pyxis/apparmor"
	install -D -m 644 -t "$(SHARE)/doc/pyxis-rs" $(wildcard docs/*.md)
	$(PROGRAM) completions bash | install -D -m 644 /dev/stdin "$(SHARE)/bash-completion/completions/pyxis"
	$(PROGRAM) completions fish | install -D -m 644 /dev/stdin "$(SHARE)/fish/vendor_completions.d/pyxis.fish"
	$(PROGRAM) completions zsh | install -D -m 644 /dev/stdin "$(DESTDIR)$(zshdir)/_pyxis"
	umask 022; $(PROGRAM) manual "$(SHARE)/man/man1"

install-enroot: $(PROGRAM)
	install -d "$(DESTDIR)$(bindir)"
	ln -sf pyxis "$(DESTDIR)$(bindir)/enroot"
	echo .so man1/pyxis.1 | install -D -m 644 /dev/stdin "$(SHARE)/man/man1/enroot.1"
	$(PROGRAM) completions bash --name enroot | install -D -m 644 /dev/stdin "$(SHARE)/bash-completion/completions/enroot"

# Leaves the settings and the users' stores.
uninstall:
	[ ! -L "$(DESTDIR)$(bindir)/enroot" ] || rm -f "$(DESTDIR)$(bindir)/enroot" "$(SHARE)/man/man1/enroot.1" \
		"$(SHARE)/bash-completion/completions/enroot"
	rm -rf "$(DESTDIR)$(bindir)/pyxis" "$(DESTDIR)$(libdir)/slurm/spank_pyxis.so" "$(DESTDIR)$(zshdir)/_pyxis" \
		"$(SHARE)/pyxis" "$(SHARE)/doc/pyxis-rs" "$(SHARE)"/man/man1/pyxis*.1 \
		"$(SHARE)/bash-completion/completions/pyxis" "$(SHARE)/fish/vendor_completions.d/pyxis.fish"

deb: export VERSION := $(VERSION)
deb: export MAINTAINER := $(MAINTAINER)
deb: $(PROGRAM)
	rm -rf "$(STAGE)"
	$(MAKE) install DESTDIR="$(STAGE)/main" prefix=/usr libdir=/usr/lib/$$(dpkg-architecture -qDEB_HOST_MULTIARCH) \
		zshdir=/usr/share/zsh/vendor-completions
	install -D -m 644 plugstack/pyxis.toml "$(STAGE)/main/etc/pyxis/pyxis.toml"
	install -D -m 644 packaging/deb/lintian-overrides "$(STAGE)/main/usr/share/lintian/overrides/pyxis-rs"
	$(MAKE) install-enroot DESTDIR="$(STAGE)/enroot" prefix=/usr
	packaging/deb/build pyxis-rs "$(STAGE)/main" "$(PACKAGES)"
	packaging/deb/build pyxis-rs-enroot "$(STAGE)/enroot" "$(PACKAGES)"
	rm -r "$(STAGE)"

rpm: $(PROGRAM)
	rpmbuild --quiet -bb packaging/pyxis-rs.spec -D '_topdir $(STAGE)' -D '_rpmdir $(abspath $(PACKAGES))' \
		-D '_rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' -D 'pyxis_source $(CURDIR)' \
		-D 'pyxis_version $(VERSION)' -D 'pyxis_maintainer $(MAINTAINER)'
	rm -r "$(STAGE)"

tools:
	@tests/install-packages $(BUILD_PACKAGES) $(TEST_PACKAGES)

demo shell: tools
	$(CARGO) build $(CARGO_FLAGS) --bins --example demo
	$(CARGO) run $(CARGO_FLAGS) --example demo -- $@

test: tools
	$(TEST) $(TESTS)

test-packages: tools
	@tests/install-packages $(PACKAGING_PACKAGES)
	$(TEST) --test packages -- --ignored --skip heavy_ --skip on_debian_13

# The binaries that were built here, under Slurm 24.11 from Debian 13 and 26.05 from Debian testing.
# The latter is built without PMIx.
test-releases: tools
	@tests/install-packages mmdebstrap
	PYXIS_TEST_SLURM=24.11 $(TEST) --test slurm $(TESTS) -- --include-ignored --skip heavy_ --skip since_26_05
	PYXIS_TEST_SLURM=26.05 $(TEST) --test slurm $(TESTS) -- --include-ignored --skip heavy_ --skip through_pmix
	$(TEST) --test packages -- --ignored on_debian_13

# The Debian package that was built here, on each platform of an emulated site.
test-vm: tools all
	@tests/install-packages mmdebstrap
	$(MAKE) deb
	for platform in $(VM_PLATFORMS); do \
		PYXIS_TEST_VM=$$platform PYXIS_TEST_DEB="$(abspath $(PACKAGES))/pyxis-rs_$(VERSION)_amd64.deb" \
		$(TEST) --test vm $(TESTS) -- --ignored --test-threads 1 $$([ $$platform = 26.05 ] || echo --skip since_26_05) \
		|| exit; \
	done

test-heavy: tools
	@tests/install-packages python3-pip
	$(TEST) $(TESTS) -- --ignored --test-threads 1 heavy_

# For a machine with real GPUs. It installs nothing, and needs no cargo once the program is built.
test-gpu: $(PROGRAM)
	tests/gpu/accept $(PROGRAM)

# qemu-user opens its library prefix in place of `/`, so the unit tests go through the loader instead.
test-aarch64: lib = /usr/aarch64-linux-gnu/lib
test-aarch64: loader = qemu-aarch64 -L / $(lib)/ld-linux-aarch64.so.1 --library-path $(lib)
test-aarch64:
	@tests/install-packages $(BUILD_PACKAGES) $(AARCH64_PACKAGES)
	tests/aarch64 env CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='$(loader)' $(TEST) --lib
	tests/aarch64 env $(TEST) --test sys -- --ignored

soak: tools
	$(CARGO) test $(CARGO_FLAGS) --test soak -- --ignored --nocapture

bench: tools
	@tests/install-packages $(BENCH_PACKAGES)
	$(CARGO) bench --locked --bench start -- $(PARTS)

lint: tools
	$(CARGO) fmt --all --check
	$(CARGO) clippy $(CARGO_FLAGS) --workspace --all-targets -- -D warnings

clean:
	$(CARGO) clean
