"""Machines made of namespaces, inside a user namespace, so that nothing of this machine's network changes."""

import shlex
import subprocess
from contextlib import ExitStack
from pathlib import Path

from rig.system import PATH, Done, run, running, wait_for_line

ENV = {"PATH": f"{PATH}:/usr/sbin:/sbin"}


class Machine:
    def __init__(self, name: str, folder: Path, stack: ExitStack, beside: "Machine | None" = None) -> None:
        self.name, self.folder, self.stack = name, folder, stack
        unshare = [*beside.enter, "unshare"] if beside else ["unshare", "--map-root-user"]
        self.enter: list[str] = []
        hold = "ip link set lo up && echo ready && exec sleep infinity"
        self.pid = self.start(name, *unshare, "--net", "--mount", "sh", "-c", hold, ready="ready").pid
        spaces = ["--user", "--net", "--mount", "--preserve-credentials"]
        self.enter = ["nsenter", f"--target={self.pid}", *spaces]

    def start(self, name: str, *command: object, ready: str) -> subprocess.Popen[bytes]:
        log = self.folder / f"{name}.log"
        process = self.stack.enter_context(running(*self.enter, *command, log=log, env=ENV))
        wait_for_line(process, log, ready)
        return process

    def run(self, *command: object, check: bool = True, **variables: str) -> Done:
        return run(*self.enter, *command, env=ENV | variables, check=check)

    def sh(self, script: str) -> None:
        self.run("sh", "-ec", script)

    def replace(self, path: str, text: str) -> None:
        """Only this machine sees the new file."""
        own = self.folder / f"{self.name}-{Path(path).name}"
        own.write_text(text)
        self.run("mount", "--bind", own, path)

    def wrap(self, program: Path) -> Path:
        """Returns a program that runs that one here."""
        wrapper = self.folder / f"{self.name}-{program.name}"
        line = f'{shlex.join(self.enter)} env -C "$PWD" {shlex.quote(str(program))} "$@"'
        wrapper.write_text(f"#!/bin/sh\nexec {line}\n")
        wrapper.chmod(0o755)
        return wrapper

    def attach(self, interface: str, ipv4: str, ipv6: str) -> "Machine":
        """Returns a new machine behind `interface`. In those networks this one is host 1, and it host 2."""
        other = Machine(interface, self.folder, self.stack, beside=self)
        self.sh(f"ip link add {interface} type veth peer name eth0 netns {other.pid}")
        for machine, device, host in [(self, interface, 1), (other, "eth0", 2)]:
            machine.sh(f"""
                echo 0 >/proc/sys/net/ipv6/conf/{device}/accept_dad
                ip address add {ipv4}{host}/24 dev {device}
                ip address add {ipv6}{host}/64 dev {device} nodad
                ip link set {device} up""")
        other.sh(f"ip route add default via {ipv4}1; ip route add default via {ipv6}1")
        self.sh("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding")
        return other
