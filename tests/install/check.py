#!/usr/bin/env python3
"""Installs nmhost outside the checkout, and follows the docs with it. Name some checks, or none for all.

tarball      follows docs/guide/first-job.md with the tarball of `make dist`
git          the same and a query, after `cargo install` of the last commit. CARGO_INSTALL_FLAGS are added
sql          runs a query with the tarball, and builds a crate from `nmhost new --sql`
hosts        follows docs/operations/operating.md in network namespaces, with the Debian package
kubernetes   gives the manifests to kube-apiserver, and runs their pods' commands

The last two need root, iproute2, nftables, curl and systemd-analyze, and install the rest with micromamba.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import hosts
import kubernetes
from pages import ROOT, blocks, follow
from shell import Shell

TOOLS = ["kubernetes-server", "kubernetes-client", "etcd", "seaweedfs=4.18"]


def built(pattern: str) -> Path:
    files = list((ROOT / "target/dist").glob(pattern))
    if not files:
        sys.exit(f"there is no target/dist/{pattern}; run `make dist`")
    return max(files, key=lambda file: file.stat().st_mtime)


def unpack(scratch: Path) -> Path:
    subprocess.run(["tar", "-xf", built("*.tar.gz"), "--strip-components=1", "-C", scratch], check=True)
    return scratch / "bin/nmhost"


def newcomers_shell(scratch: Path, cleanup: ExitStack) -> Shell:
    """With the nmhost in scratch/bin, and nothing that the user's own has left."""
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("NMHOST", "CARGO_TARGET"))
    }
    env |= {"PATH": f"{scratch}/bin:{env['PATH']}", "XDG_STATE_HOME": f"{scratch}/state"}
    shell = Shell("", scratch, env | {"XDG_CACHE_HOME": f"{scratch}/cache"})
    cleanup.callback(shell.close)
    return shell


def first_job(scratch: Path, cleanup: ExitStack) -> None:
    shell = newcomers_shell(scratch, cleanup)
    made, *rest = blocks("docs/guide/first-job.md")
    follow(made, lambda _: [shell])
    # The page replaces the crate's own test before it gets to that.
    shell.run("cargo test-cluster", ["test result: ok. 1 passed..."])
    shell.run(f"! grep -rF {ROOT} Cargo.toml Cargo.lock .cargo nmhost && ! grep -i wasmtime Cargo.lock")
    for steps in rest:
        follow(steps, lambda _: [shell])


def first_query(scratch: Path, shell: Shell) -> None:
    (scratch / "sales.csv").write_text("town,price\nUlm,2\nRye,5\nUlm,1\n")
    query = "SELECT town, sum(price) AS total FROM 'sales.csv' GROUP BY town"
    shell.run(f'nmhost sql --format csv -e "{query}"', ["town,total", "Ulm,3", "Rye,5"])


def check_tarball(scratch: Path, cleanup: ExitStack) -> None:
    unpack(scratch)
    first_job(scratch, cleanup)


def check_git(scratch: Path, cleanup: ExitStack) -> None:
    subprocess.run(["git", "clone", "--quiet", ROOT, scratch / "repository"], check=True)
    install = ["cargo", "install", "--locked", "--git", f"file://{scratch}/repository", "nmhost"]
    flags = os.environ.get("CARGO_INSTALL_FLAGS", "").split()
    subprocess.run([*install, "--root", str(scratch), *flags], cwd=scratch, check=True)
    shutil.rmtree(scratch / "repository")
    first_job(scratch, cleanup)
    first_query(scratch, newcomers_shell(scratch, cleanup))


def check_sql(scratch: Path, cleanup: ExitStack) -> None:
    unpack(scratch)
    shell = newcomers_shell(scratch, cleanup)
    first_query(scratch, shell)
    compiled = [file for file in scratch.glob("cache/**/*") if file.stat().st_size > 1 << 20]
    assert not compiled, f"the package's code was not used: {compiled}"
    shell.run("nmhost new --sql report && cd report")
    shell.run("cargo run --release", ["...Rye...5...", "...Ulm...3.5..."])
    shell.run("cargo test --release", ["test result: ok. 1 passed..."])
    shell.run("rm nmhost/sdk/sql/src/lib.rs && nmhost new --update", ["...files changed: 1"])
    shell.run(f"! grep -rF {ROOT} Cargo.toml Cargo.lock .cargo nmhost")


def check_hosts(scratch: Path, cleanup: ExitStack) -> None:
    hosts.check(scratch, cleanup, built("*.tar.gz"), built("*.deb"))


def check_kubernetes(scratch: Path, cleanup: ExitStack) -> None:
    tools = ROOT / "target/kubernetes"
    if not (tools / "bin/kube-apiserver").exists():
        create = [
            "micromamba",
            "create",
            "--yes",
            "--quiet",
            "--prefix",
            str(tools),
            "--channel",
            "conda-forge",
        ]
        subprocess.run([*create, *TOOLS], check=True)
    kubernetes.check(scratch, cleanup, tools, unpack(scratch))


CHECKS = {
    "tarball": check_tarball,
    "git": check_git,
    "sql": check_sql,
    "hosts": check_hosts,
    "kubernetes": check_kubernetes,
}


def show_logs(scratch: Path) -> None:
    for log in sorted(scratch.glob("homes/*/*.log")):
        print(
            f"--- {log.relative_to(scratch)}", *log.read_text(errors="replace").splitlines()[-12:], sep="\n"
        )


def main() -> None:
    names = sys.argv[1:] or list(CHECKS)
    if not set(names) <= set(CHECKS):
        sys.exit(__doc__)
    for name in names:
        began = time.monotonic()
        # Hosts have a /var of their own, so it cannot be there.
        with (
            tempfile.TemporaryDirectory(prefix="nmhost-install-", dir="/tmp") as scratch,
            ExitStack() as cleanup,
        ):
            os.chmod(scratch, 0o755)
            try:
                CHECKS[name](Path(scratch), cleanup)
            except AssertionError:
                show_logs(Path(scratch))
                raise
        print(f"PASSED: {name}, in {time.monotonic() - began:.0f} s", flush=True)


if __name__ == "__main__":
    main()
