"""Real clusters for the tests of the web server. The binary is $NMHOST, or else target/debug/nmhost."""

import functools
import os
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import TypeVar

import requests

ROOT = Path(__file__).resolve().parents[3]
NMHOST = ROOT / os.environ.get("NMHOST", "target/debug/nmhost")
KEPT = ROOT / "target/tmp"
PATIENCE = 120
QUEUES = """
[root.default]
capacity = 40
[root.data]
[root.data.nightly]
[root.data.adhoc]
maximum-capacity = 50
"""

T = TypeVar("T")


def tool(*names: str) -> str:
    """Finds a program. Without it the test is left out, loudly, and in CI it fails."""
    folders = (
        f"{os.environ['PATH']}{os.pathsep}{ROOT}/target/prometheus/usr/bin{os.pathsep}{ROOT}/target/etcd/bin"
    )
    for name in names:
        if found := shutil.which(name, path=folders):
            return found
    problem = f"{names[0]} is not on PATH, so what needs it is NOT TESTED"
    if "CI" in os.environ:
        raise AssertionError(problem)
    print(f"\nWARNING: {problem}", file=sys.stderr)
    raise unittest.SkipTest(problem)


@functools.cache
def guests() -> Path:
    """Builds them as tests/suite does, and so usually finds them built."""
    selection = "--package nmhost-test-guests --package nmhost-sdk --bins --example factor"
    command = f"cargo build --quiet --locked --profile guest --target wasm32-wasip1 {selection}".split()
    env = {**os.environ, "CARGO_ENCODED_RUSTFLAGS": "-Ctarget-feature=+simd128"}
    subprocess.run([*command, "--target-dir", KEPT / "guests"], cwd=ROOT, env=env, check=True)
    return KEPT / "guests/wasm32-wasip1/guest"


def eventually(check: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (result := check()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return result


class Person:
    """Whoever has a cluster file. It signs HTTP requests, and runs commands."""

    def __init__(self, file: Path, cluster: "Cluster") -> None:
        keys = tomllib.loads(file.read_text())
        self.web: str = keys["web"]
        self.token: str = keys["token"]
        self.ca: str = keys["ca"]
        self.folder, self.env = cluster.folder, {**cluster.env, "NMHOST_CLUSTER": str(file)}

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {self.token}"
        return request

    def get(self, route: str) -> requests.Response:
        return requests.get(self.web + route, auth=self, timeout=PATIENCE)

    def run(self, words: str, *more: str | Path) -> str:
        """Gives its stdout."""
        command = [NMHOST, *words.split(), *more]
        done = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def start(self, words: str, *more: str | Path) -> str:
        """Submits an application, and gives its id."""
        verb, _, options = words.partition(" ")
        return self.run(f"{verb} --detach {options}", *more)

    def finish(self, application: str) -> str:
        eventually(lambda: self.get(f"/ws/v1/cluster/apps/{application}").json()["app"]["finishedTime"])
        return application

    def start_sleeper(self, name: str = "sleeper") -> str:
        application = self.start("shell --name", name, guests() / "program.wasm", "sleep")
        eventually(lambda: "sleeping" in self.run("logs", application))
        return application


class Cluster(ExitStack):
    """One daemon. Its nodes export `folder`, which is where commands run."""

    def __init__(
        self, words: str = "--sandbox --nodes 2 --cores 2 --memory 4g --export-rw .", *more: str | Path
    ) -> None:
        super().__init__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="nmhost-web-")))
        self.folder, queues = self.root / "work", self.root / "queues.toml"
        self.folder.mkdir()
        queues.write_text(QUEUES)
        self.env = {"HOME": str(self.root), "NMHOST_COMPILE_CACHE": str(KEPT / "compiled")}
        self.options = [*words.split(), *more, "--queues", queues, "--open-exports"]
        self.daemon = self.start_daemon("state", *self.options)
        self.greeting = (self.root / "state.log").read_text()
        self.admin = Person(self.root / "state/admin.toml", self)

    def start_daemon(self, name: str, *options: str | Path) -> subprocess.Popen[bytes]:
        """Its state folder has that name."""
        command, log = [NMHOST, *options, "--state-dir", self.root / name], self.root / f"{name}.log"
        with log.open("w") as stderr:
            daemon = subprocess.Popen(
                command, cwd=self.folder, env=self.env, stdout=subprocess.PIPE, stderr=stderr
            )
        self.enter_context(daemon)
        self.callback(daemon.kill)
        assert daemon.stdout and daemon.stdout.readline().startswith(b"ready"), log.read_text()
        return daemon

    def restart(self) -> None:
        self.daemon.terminate()
        self.daemon.wait()
        self.daemon = self.start_daemon("state", *self.options)

    def add_user(self, name: str) -> Person:
        self.admin.run(f"user add {name} --out", self.root / f"{name}.toml")
        return Person(self.root / f"{name}.toml", self)
