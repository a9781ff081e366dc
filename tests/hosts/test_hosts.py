"""Ray, MPI and Slurm on three hosts, which are namespaces of the kernel. `make hosts` runs these.

This process is on the first host. The others see neither its processes, nor its temporary files,
nor the run folder, nor the environment's code.
"""

import os
import secrets
import shlex
import signal
import socket
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
from helpers import HERE, MPIEXEC, cli, is_gone, outcome, rows_written, start_cli, wait_until

pytestmark = pytest.mark.hosts

ADDRESSES = "10.9.0.1", "10.9.0.2", "10.9.0.3"
RAY = Path(sys.executable).with_name("ray")


def shell(script, launcher=()):
    return subprocess.check_output([*launcher, "sh", "-ec", script], text=True)


@dataclass
class Host:
    address: str
    init: psutil.Process

    @property
    def launcher(self):
        return ["nsenter", f"--target={self.init.pid}", "--net", "--mount", "--uts", "--pid"]

    def has_stepped(self, gate):
        return bool(shell(f"ls {shlex.quote(str(gate))}", self.launcher))

    def hurry(self, gate):
        shell(shlex.join(["mv", str(gate), f"{gate}-open"]), self.launcher)

    def lose(self):
        """As in a power cut: its link goes first, so that no connection is closed."""
        shell("ip link set eth0 down", self.launcher)
        self.init.kill()


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run these with: make hosts"
    names = tmp_path_factory.mktemp("network") / "hosts"
    lines = [f"{address} host{number}" for number, address in enumerate(ADDRESSES)]
    names.write_text("\n".join(["127.0.0.1 localhost", *lines, ""]))
    shell(f"""
        hostname host0
        mount --bind {shlex.quote(str(names))} /etc/hosts
        mount -t tmpfs none /run
        mount -t sysfs none /sys
        ip link add eth0 type bridge
        ip address add {ADDRESSES[0]}/24 dev eth0
        ip link set eth0 up
    """)


@pytest.fixture
def others(network, gated, tmp_path_factory):
    """The second host and the third. Each has a gate of its own, so its jobs are slow."""
    hosts, hidden = [], shlex.quote(str(tmp_path_factory.getbasetemp()))
    for number, address in enumerate(ADDRESSES[1:], 1):
        apart = "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"
        parent = psutil.Popen(["unshare", *apart, "sleep", "infinity"])
        wait_until(lambda parent=parent: [one.name() for one in parent.children()] == ["sleep"])
        hosts.append(host := Host(address, parent.children()[0]))
        link = f"to{host.init.pid}"
        shell(f"ip link add {link} master eth0 up type veth peer name eth0 netns {host.init.pid}")
        setup = f"""
            hostname host{number}
            mount -t sysfs none /sys
            for folder in /run /dev/shm {hidden}; do mount -t tmpfs none "$folder"; done
            mkdir -p {shlex.quote(str(gated.gate))}
            ip address add {address}/24 dev eth0
            ip link set lo up
            ip link set eth0 up
        """
        shell(setup, host.launcher)
    yield hosts
    for host in hosts:
        if host.init.is_running():
            host.init.kill()


def test_ray_goes_on_without_a_lost_host(others, gated, tmp_path, monkeypatch):
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    for name, value in {"RAY_USAGE_STATS_ENABLED": "0", "RAY_TMPDIR": "/run", **token}.items():
        monkeypatch.setenv(name, value)
    node = [
        RAY,
        "start",
        "--num-cpus=1",
        '--resources={"TPU": 0}',
        "--object-store-memory=100000000",
    ]
    head = "--head", "--include-dashboard=false", f"--node-ip-address={ADDRESSES[0]}"
    subprocess.run([*node, *head], check=True)
    try:
        monkeypatch.setenv("RAY_ADDRESS", f"{ADDRESSES[0]}:6379")
        for host in others:
            joining = f"--address={ADDRESSES[0]}:6379", f"--node-ip-address={host.address}"
            subprocess.run([*host.launcher, *node, *joining], check=True)
        run = start_cli("train", *gated.arguments, "--engine", "ray", "--out", tmp_path / "run")
        wait_until(lambda: all(host.has_stepped(gated.gate) for host in others))
        others[1].lose()
        others[0].hurry(gated.gate)
        said = run.communicate(timeout=300)[1]
    finally:
        subprocess.run([RAY, "stop", "--force"], check=False)
    assert run.returncode == 0, said
    assert "Ray lost its worker" in said
    assert outcome(tmp_path / "run") == gated.outcome


def test_mpi_resumes_without_a_lost_host(others, gated, tmp_path, monkeypatch):
    for name, value in {"TLS": "tcp,self", "NET_DEVICES": "eth0", "TCP_BRIDGE_ENABLE": "y"}.items():
        monkeypatch.setenv(f"UCX_{name}", value)  # Else it takes hosts with one kernel for one.
    cases = "".join(
        f'{host.address}) exec {shlex.join(host.launcher)} sh -c "$*";;\n' for host in others
    )
    ssh = tmp_path / "ssh"
    ssh.write_text(f"#!/bin/sh\nhost=$2\nshift 2\ncase $host in\n{cases}esac\n")
    ssh.chmod(0o755)

    def on(count):
        remote = "-launcher", "ssh", "-launcher-exec", ssh, "-iface", "eth0", "-wdir", "/"
        return MPIEXEC, *remote, "-hosts", ",".join(ADDRESSES[:count]), "-n", count

    folder = tmp_path / "run"
    command = "train", *gated.arguments, "--engine", "mpi", "--out", folder
    run = start_cli(*command, launcher=on(3))
    wait_until(lambda: rows_written(folder) or run.poll() is not None)
    assert all(host.has_stepped(gated.gate) for host in others), run.communicate(timeout=60)[1]
    here = (one for proxy in psutil.Process(run.pid).children() for one in proxy.children())
    [first] = (one for one in here if "train" in one.cmdline())
    others[1].lose()
    others[0].hurry(gated.gate)
    wait_until(lambda: is_gone(first))
    run.kill()  # MPICH's launcher goes on waiting for the host.
    assert any("MPI rank 2 has not answered" in line for line in run.stderr)
    assert rows_written(folder) < len(gated.outcome[0])
    resumed = cli(*command, launcher=on(2))
    assert resumed.returncode == 0, resumed.stderr
    assert "Continuing" in resumed.stderr
    assert outcome(folder) == gated.outcome


@pytest.fixture
def slurm(network, tmp_path, monkeypatch):
    settings = {
        "ClusterName": "test",
        "SlurmctldHost": "host0",
        "SlurmUser": "root",
        "AuthInfo": "socket=/run/munge.socket,cred_expire=5",  # which a requeued job waits for
        "ProctrackType": "proctrack/linuxproc",
        "SlurmdParameters": "config_overrides",
        "StateSaveLocation": "/run/slurm-state",
        "SlurmdSpoolDir": "/run/slurm-spool",
        "NodeName": "host0 CPUs=4",
        "PartitionName": "all Nodes=host0 Default=YES",
    }
    (tmp_path / "slurm.conf").write_text("".join(f"{k}={v}\n" for k, v in settings.items()))
    (tmp_path / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # which then goes unused
    monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    shell("mungekey --create --keyfile=/run/munge.key")
    files = [f"--{kind}-file=/run/munge.{kind}" for kind in ("key", "pid", "seed")]
    munge = ["munged", "--foreground", "--force", "--socket=/run/munge.socket", *files]
    daemons = [subprocess.Popen(munge)]
    wait_until(Path("/run/munge.socket").exists)
    daemons.append(subprocess.Popen(["slurmctld", "-D"]))
    wait_until(lambda: "UP" in subprocess.getoutput("scontrol ping"))
    daemons.append(subprocess.Popen(["slurmd", "-D"]))
    wait_until(lambda: "idle" in subprocess.getoutput("sleep 0.5; sinfo"))
    yield
    for daemon in reversed(daemons):
        daemon.send_signal(signal.SIGKILL)
        daemon.wait()


def test_the_slurm_example_is_requeued_before_its_time_limit_and_ends_as_if_unbroken(
    slurm, gated, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    script, gate = HERE.parent / "examples/sweep.sbatch", tmp_path / "gate"
    task = ["--env", f"{gated.code}/game.py:Gated", f"--set=env.kwargs.gate={gate}"]
    task += ["--iterations=150", "--set=search.population=8", "--set=search.episodes=2"]
    task += ["--workers=1", "--set=report.page=false", "--set=env.max_steps=10"]
    local = os.environ | {"SLURM_ARRAY_TASK_ID": "13"}
    subprocess.run(["bash", script, *task, "--out=local"], cwd=tmp_path, env=local, check=True)

    gate.mkdir()
    submit = ["sbatch", "--parsable", "--array=13", "--time=2", script, *task, "--out=queued"]
    job = subprocess.check_output(submit, cwd=tmp_path, text=True).strip()

    def shows(text):
        time.sleep(0.5)
        return text in shell(f"scontrol show job {job}")

    wait_until(lambda: shows("Restarts=1"), 300)
    cell = "search.strategy=pepg,seed=3"
    assert 0 < rows_written(tmp_path / "queued" / cell) < 150
    gate.rename(tmp_path / "open")
    wait_until(lambda: shows("JobState=COMPLETED"), 300)
    assert "Continuing" in (tmp_path / f"slurm-{job}_13.out").read_text()
    assert outcome(tmp_path / "queued" / cell) == outcome(tmp_path / "local" / cell)
