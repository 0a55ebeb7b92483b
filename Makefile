# Every target sets up what it needs. NMHOST names a binary to use in place of building one.

# Host crates are the workspace's default members. These are built apart from them, so that their
# dependencies' features never cause a rebuild of Wasmtime.
HOSTS := $(addprefix -p nmhost-,client cluster common connect master node-manager protocol resource-manager rpc runtime runtime-base \
  scheduler storage web) -p nmhost
GUESTS := -p nmhost-sdk -p nmhost-shell -p nmhost-examples -p nmhost-parquet-examples --features nmhost-sdk/parquet
TEST_GUESTS := -p nmhost-test-guests -p nmhost-bench-guests -p nmhost-spark-job -p nmhost-formats-job -p nmhost-samples
SUITE := -p nmhost-suite
SIMULATION := -p nmhost-simulation
SQL_JOB := --target wasm32-wasip1 -p nmhost-sql-job
# As in host/build.rs.
ZSTD_TOOLS := CC_wasm32_wasip1=cc AR_wasm32_wasip1=ar

LINTERS := target/linters
ANALYSTS := target/analysts
WEB_CLIENTS := target/web-clients
SQL_PEERS := target/sql-peers
PYSPARK := target/pyspark
UI_LINTERS := target/ui-linters
SHELL_SCRIPTS = $(shell git grep -lE '^\#!(/usr/bin/env bash|/bin/sh)')

.PHONY: demo test test-formats test-web test-sql test-sql-long test-pyspark simulate chaos dist test-install bench lint release
.PHONY: wasip1 wasip2 seaweedfs etcd promtool
.NOTPARALLEL:

# Without SQL, which takes longer to build than all else.
demo: wasip1
	$(if $(NMHOST),,cargo build --locked --release --no-default-features)
	@tests/demo

# `build --all-targets` gives the suite its binary with the features that `test` uses.
test: wasip1 wasip2 seaweedfs etcd
	cargo build --locked --all-targets
	cargo test --locked
	cargo test --locked $(GUESTS)
	cargo run --locked $(SIMULATION) -- 500
	cargo test --locked $(SUITE)
	$(MAKE) test-formats
	$(MAKE) test-web
	$(MAKE) test-sql
	$(MAKE) test-pyspark

# Exchanges files with DuckDB, pandas and pyarrow. If those cannot be installed it says so, and in CI it fails.
test-formats: wasip1
	if $(MAKE) $(ANALYSTS)/installed; then $(ANALYSTS)/bin/python -m unittest discover tests/interop/formats; else \
	  echo "WARNING: DuckDB, pandas and pyarrow could not be installed, so files are NOT TESTED with them" >&2; \
	  test -z "$$CI"; fi

# Uses yarn-api-client, promtool and Chromium. It says which are missing, and in CI it then fails.
test-web: wasip1 promtool etcd
	if $(MAKE) $(WEB_CLIENTS)/installed; then $(WEB_CLIENTS)/bin/python -m unittest discover tests/interop/web; else \
	  echo "WARNING: yarn-api-client and Playwright could not be installed, so the web server is NOT TESTED with them" >&2; \
	  test -z "$$CI"; fi

# Compares SQL's answers with DuckDB's and Spark's. If the packages cannot be installed it says so, and in CI it fails.
test-sql:
	if $(MAKE) $(SQL_PEERS)/installed; then $(SQL_PEERS)/bin/python -m unittest discover tests/interop/sql; else \
	  echo "WARNING: DuckDB and TPC's queries and data could not be installed, so SQL's answers are NOT TESTED" >&2; \
	  test -z "$$CI"; fi

# Drives `nmhost connect` with PySpark's own client. If that cannot be installed it says so, and in CI it fails.
test-pyspark:
	if $(MAKE) $(PYSPARK)/installed; then $(PYSPARK)/bin/python -m unittest discover tests/interop/pyspark; else \
	  echo "WARNING: pyspark-client could not be installed, so Spark Connect is NOT TESTED" >&2; \
	  test -z "$$CI"; fi

# Not in CI, for its time: the Rust API, DataFusion's logic tests, and TPC's queries at scale. See tests/interop/sql.
LONG_SQL = NMHOST=$(or $(NMHOST),target/release/nmhost) $(SQL_PEERS)/bin/python tests/interop/sql
test-sql-long: release $(SQL_PEERS)/installed
	$(ZSTD_TOOLS) CARGO_ENCODED_RUSTFLAGS=-Ctarget-feature=+simd128 \
	  cargo build --locked $(SQL_JOB) --profile guest-sql --target-dir target/embedded
	$(LONG_SQL)/logic_tests.py target/embedded/wasm32-wasip1/guest-sql/nmhost-sql-job.wasm
	$(LONG_SQL)/test_tpc.py tpch --scale 1
	$(LONG_SQL)/test_tpc.py tpcds --scale 1
	$(LONG_SQL)/test_tpc.py tpch --scale 10 --executor-memory 512m

# The long forms of two tests: see docs/internals/recovery.md.
SEEDS ?= 100000
RUNS ?= 200
simulate:
	cargo run --locked --profile simulation $(SIMULATION) -- $(SEEDS)
	tests/randomized/simulation/mutate

chaos: wasip1
	$(if $(NMHOST),,cargo build --locked --all-targets)
	NMHOST_CHAOS=$(RUNS) cargo test --locked $(SUITE) chaos:: -- --nocapture

# The tarball and the Debian package, in target/dist.
dist: release
	packaging/dist

# Not in CI: it builds releases, and needs root, nftables and micromamba. See tests/install/check.py.
test-install: dist
	tests/install/check.py

bench: release etcd
	tests/bench/run

# With its `sql` feature, the host would have its build script build DataFusion.
lint: wasip1 $(LINTERS)/installed $(UI_LINTERS)/installed
	cargo fmt --all --check
	cargo clippy --locked --all-targets --no-default-features $(HOSTS) -p nmhost-fuzz -p nmhost-bare-quinn -- -D warnings
	cargo clippy --locked --all-targets $(GUESTS) $(SUITE) $(SIMULATION) -- -D warnings
	cargo clippy --locked --target wasm32-wasip1 --lib --bins --examples $(GUESTS) $(TEST_GUESTS) -- -D warnings
	$(ZSTD_TOOLS) cargo clippy --locked $(SQL_JOB) -p nmhost-sql -- -D warnings
	$(LINTERS)/bin/ruff check --config tests/ruff.toml tests host/src
	$(LINTERS)/bin/ruff format --check --config tests/ruff.toml tests host/src
	$(LINTERS)/bin/mypy --config-file tests/mypy.ini
	$(UI_LINTERS)/node_modules/.bin/tsc --project host/web/ui
	cd host/web/ui && $(CURDIR)/$(UI_LINTERS)/node_modules/.bin/biome ci --error-on-warnings . ../../resource-manager/src/profile
	shellcheck $(SHELL_SCRIPTS)

release: wasip1
	$(if $(NMHOST),,cargo build --locked --release)

wasip1:
	rustup target add wasm32-wasip1

# Without it the suite leaves out its tests of components, and says so. In CI they fail.
wasip2:
	rustup target add wasm32-wasip2 || echo "WARNING: no wasm32-wasip2 target, so WASI 0.2 programs are NOT TESTED" >&2

# The S3 server. Without it the suite leaves out its tests of S3, and says so. In CI they fail.
seaweedfs:
	command -v weed || test -x target/seaweedfs/bin/weed \
	  || micromamba create --yes --quiet --prefix $(CURDIR)/target/seaweedfs --channel conda-forge seaweedfs=4.18 \
	  || echo "WARNING: no SeaweedFS, and micromamba could not install it, so S3 is NOT TESTED" >&2

# Without it the suite leaves out its tests of standby ResourceManagers, and says so. In CI they fail.
etcd:
	command -v etcd || test -x target/etcd/bin/etcd \
	  || micromamba create --yes --quiet --prefix $(CURDIR)/target/etcd --channel conda-forge etcd \
	  || echo "WARNING: no etcd, and micromamba could not install it, so standbys are NOT TESTED" >&2

# From Debian's package, which is only unpacked, so that no service starts.
promtool:
	command -v promtool || test -x target/prometheus/usr/bin/promtool \
	  || (mkdir -p target/prometheus && cd target/prometheus && apt-get download -qq prometheus && dpkg -x *.deb .) \
	  || echo "WARNING: no promtool, and apt-get could not download it, so /metrics is NOT TESTED with it" >&2

$(UI_LINTERS)/installed: tests/interop/web/linters.txt
	npm install --silent --ignore-scripts --prefix $(UI_LINTERS) $$(cat $<)
	touch $@

$(WEB_CLIENTS)/installed: tests/interop/web/clients.txt
$(LINTERS)/installed: tests/linters.txt
$(ANALYSTS)/installed: tests/interop/formats/analysts.txt
$(SQL_PEERS)/installed: tests/interop/sql/packages.txt
$(PYSPARK)/installed: tests/interop/pyspark/packages.txt
$(WEB_CLIENTS)/installed $(LINTERS)/installed $(ANALYSTS)/installed $(SQL_PEERS)/installed $(PYSPARK)/installed:
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --only-binary :all: --no-binary pyspark-client --requirement $<
	touch $@
