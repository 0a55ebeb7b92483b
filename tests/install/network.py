"""Hosts in namespaces of their own, on a network that reaches nothing else. It needs root."""

import os
from contextlib import ExitStack
from pathlib import Path

from shell import Shell

# Its processes end with its shell.
ISOLATED = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc"]


class Network:
    def __init__(self, scratch: Path, cleanup: ExitStack) -> None:
        self.scratch, self.cleanup = scratch, cleanup
        self.addresses: dict[str, str] = {}
        self.names = scratch / "hosts"
        self.names.write_text("127.0.0.1 localhost\n")
        self.names.chmod(0o644)
        self.switch = Shell("switch", scratch, os.environ, ["unshare", "--net"])
        cleanup.callback(self.switch.close)
        self.switch.run("ip link add switch type bridge && ip link set switch up")

    def home(self, name: str) -> Path:
        return self.scratch / "homes" / name

    def add(self, name: str, *other_names: str) -> Shell:
        """What the host writes in /etc, /usr, /var and /run is its own."""
        number = len(self.addresses) + 1
        address = self.addresses[name] = f"10.77.0.{number}"
        with self.names.open("a") as names:
            print(address, name, *other_names, file=names)
        home, layers = self.home(name), self.scratch / "layers"
        home.mkdir(parents=True)
        layers.mkdir(exist_ok=True)
        host = Shell(name, home, {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": str(home)}, ISOLATED)
        self.cleanup.callback(host.close)
        host.run(f"hostname {name} && mount -t tmpfs none {layers} && mount -t tmpfs none /run")
        for top in ["etc", "usr", "var"]:
            upper, work = layers / top, layers / f"{top}-work"
            options = f"lowerdir=/{top},upperdir={upper},workdir={work}"
            host.run(f"mkdir {upper} {work} && mount -t overlay none -o {options} /{top}")
        host.run(f"mount --bind {self.names} /etc/hosts && : > /etc/resolv.conf")
        self.switch.run(f"ip link add port{number} type veth peer name eth0 netns {host.process.pid}")
        self.switch.run(f"ip link set port{number} master switch up")
        host.run(f"ip link set lo up && ip address add {address}/24 dev eth0 && ip link set eth0 up")
        return host
