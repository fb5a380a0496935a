# `make run` and `make test` install what they lack. The scripts are in ci/.

CARGO_TARGET_DIR ?= target
export CARGO_TARGET_DIR := $(abspath $(CARGO_TARGET_DIR))

.PHONY: run build test bench soak fuzz install-check

## Serves some of the examples. ARGS go to `linguine serve`.
run: build
	ci/install-tools run
	ci/serve-examples $(ARGS)

## Leaves the binary at target/release/linguine.
build:
	ci/build

## Checks the format, lints, and runs every test.
test:
	ci/install-tools test
	ci/lint
	ci/test
	ci/model-check

## Measures linguine beside its peers. ARGS picks targets, as in ARGS="T1 T2 --quick". CORPUS=DIR checks and times a corpus.
bench:
	ci/build --bin linguine-bench
	ci/install-tools bench
	$(CARGO_TARGET_DIR)/release/linguine-bench $(ARGS)

## Twenty minutes of mixed tenants, deploys, runaways and kills.
soak:
	ci/build --bin linguine-bench
	ci/install-tools run
	$(CARGO_TARGET_DIR)/release/linguine-bench soak $(ARGS)

## Fuzzes the project's own parsers, each for FUZZ_SECONDS (60). ARGS picks targets, as in ARGS=manifest.
fuzz:
	ci/fuzz $(ARGS)

## Installs the last commit with `cargo install`, and serves a function with it, away from the checkout.
install-check:
	ci/install-tools run
	ci/install-check
