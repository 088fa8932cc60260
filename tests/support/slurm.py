"""A real one-node Slurm on loopback, run from a scratch folder."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch", "scancel", "sinfo", "squeue")
PATIENCE = 30

CONFIGURATION = """\
ClusterName=daskheat
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={folder}/munge.socket
SlurmUser=root
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
KillWait=5
GresTypes=gpu
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/slurmd.log
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=8192 Gres=gpu:2
PartitionName=test Nodes={host} Default=YES State=UP
"""


def obstacle():
    """Return why Slurm cannot run here, or None."""
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        return f"Slurm is not installed (no {missing[0]} on PATH); .ci/run installs it"
    return None if os.geteuid() == 0 else "Slurm's daemons need root"


def run(environment, *command):
    """Return what a Slurm or munge command prints."""
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert done.returncode == 0, f"{command[0]} failed: {done.stderr}"
    return done.stdout.strip()


@contextmanager
def one_node():
    """Start the daemons, and yield the environment in which Slurm's commands reach them."""
    with ExitStack() as stack:
        # Not pytest's folder, whose path can be too long for a socket.
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="slurm-")))
        for name in ("state", "spool"):
            (folder / name).mkdir()
        (folder / "munge.key").touch(0o600)
        (folder / "munge.key").write_bytes(os.urandom(128))
        host = socket.gethostname().partition(".")[0]
        configuration = folder / "slurm.conf"
        configuration.write_text(CONFIGURATION.format(host=host, folder=folder, ports=_ports()))
        # Slurm hands out a GPU for each device file, and never opens one.
        for number, device in enumerate(["/dev/null", "/dev/zero"]):
            (folder / f"gpu{number}").symlink_to(device)
        (folder / "gres.conf").write_text(f"Name=gpu File={folder}/gpu[0-1] Flags=nvidia_gpu_env\n")
        # An enclosing job's settings must not reach this Slurm.
        environment = {k: v for k, v in os.environ.items() if not k.startswith(("SLURM", "SBATCH"))}
        environment["SLURM_CONF"] = str(configuration)

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "log", "seed")]
        munge = ["-f", f"--socket={folder}/munge.socket", f"--pid-file={folder}/munged.pid", *files]
        for name, arguments in (("munged", munge), ("slurmctld", []), ("slurmd", [])):
            stack.callback(_stop, folder / f"{name}.pid")
            run(environment, name, *arguments)
        _wait(folder, lambda: run(environment, "sinfo", "--noheader", "--format=%t") == "idle")
        try:
            yield environment
        finally:
            run(environment, "scancel", "--partition=test")
            _wait(folder, lambda: not run(environment, "squeue", "--noheader"))


def _ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


def _wait(folder, condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            logs = "\n".join(path.read_text() for path in sorted(folder.glob("*.log")))
            raise TimeoutError(f"Slurm did not settle in {PATIENCE} s:\n{logs}")
        time.sleep(0.1)


def _stop(pid_file):
    with suppress(FileNotFoundError, psutil.NoSuchProcess):
        daemon = psutil.Process(int(pid_file.read_text()))
        daemon.terminate()
        deadline = time.monotonic() + PATIENCE
        # In a container, nothing may be there to reap it.
        while daemon.status() != psutil.STATUS_ZOMBIE:
            if time.monotonic() > deadline:
                daemon.kill()
                return
            time.sleep(0.05)
