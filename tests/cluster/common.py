"""A corpus that halts a job midway, hosts made of network namespaces, and a one-node Slurm."""

import importlib.util
import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager

from distributed import Security

from tests.servers import running, wait_until
from tests.support import DEMO_CORPUS, command_line, need, need_program


class GatedCorpus:
    """The demo corpus as a Kaldi directory. One utterance arrives only once `open` is called."""

    def __init__(self, folder, audio=DEMO_CORPUS, position=-1):
        self.path = folder
        folder.mkdir()
        clips = sorted(DEMO_CORPUS.rglob("*.flac"))
        late = clips.pop(position)
        note = 'echo "$PPID $SLURM_JOB_ID$TEST_HOST" >> arrivals'
        wait = "until [ -e gate ]; do sleep 0.1; done"
        lines = [f"{clip.stem} {audio}/{clip.relative_to(DEMO_CORPUS)}\n" for clip in clips]
        lines.append(f"{late.stem} cd {folder} && {note} && {wait} && cat {late} |\n")
        (folder / "wav.scp").write_text("".join(lines))
        (folder / "arrivals").touch()
        texts = sorted(DEMO_CORPUS.rglob("*.trans.txt"))
        (folder / "text").write_bytes(b"".join(text.read_bytes() for text in texts))

    def arrival(self, number, job=None):
        """Wait until the gate has been reached `number` times: (process id, its job or host)."""

        def arrivals():
            assert job is None or job.process.poll() is None, job.log.read_text()
            return (self.path / "arrivals").read_text().splitlines()[number - 1 :]

        process, _, place = wait_until(arrivals, "the gate", 150)[0].partition(" ")
        return int(process), place

    def open(self):
        (self.path / "gate").touch()


class Job:
    """`asrbatch run` in the background."""

    def __init__(self, process, log):
        self.process, self.log = process, log

    def finish(self, status=0):
        self.process.wait(200)
        told = self.log.read_text()
        assert self.process.returncode == status and "Traceback" not in told, told
        return told


@contextmanager
def background_run(folder, *arguments, wrapper=(), **settings):
    log = folder / f"run-{os.urandom(2).hex()}.log"
    command = [*wrapper, *command_line("run", *arguments, "--allow-commands")]
    with running(command, log, **settings) as process:
        yield Job(process, log)


def write_key(path):
    """A fresh key with its self-signed certificate, and the options that use it."""
    security = Security.temporary()
    path.write_text(security.tls_client_key + security.tls_client_cert)
    return ["--tls-ca-file", path, "--tls-cert", path, "--tls-key", path]


def need_jobqueue():
    """Without importing it, which would take over this process's Ctrl-C."""
    need(importlib.util.find_spec("dask_jobqueue"), "the Python package dask-jobqueue")


def need_namespaces():
    need_program("ip")
    allowed = subprocess.run([need_program("unshare"), "--net", "--mount", "true"]).returncode == 0
    need(allowed, "the right to make namespaces")


def hiding(folder):
    """A command prefix under which `folder` is another, empty folder of the same name."""
    need_namespaces()
    return ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', folder]


class Host:
    """A network namespace, which has no way out."""

    def __init__(self, stack):
        need_namespaces()
        command = ["unshare", "--net", "sh", "-c", "echo; exec sleep 3600"]
        holder = stack.enter_context(running(command, os.devnull, stdout=subprocess.PIPE))
        stack.callback(holder.stdout.close)
        holder.stdout.readline()
        self.pid = holder.pid
        self.wrapper = ["nsenter", f"--net=/proc/{self.pid}/ns/net"]
        self.run("ip link set lo up")

    def run(self, line, **settings):
        command = [*self.wrapper, "sh", "-ec", line]
        return subprocess.check_output(command, text=True, **settings).strip()


class Slurm:
    def __init__(self, host, environment):
        self.host, self.environment = host, environment

    def run(self, line):
        return self.host.run(line, env=self.environment)

    def jobs(self):
        return self.run("squeue -h -o %i").split()


@contextmanager
def one_node_slurm(folder):
    munged, controller, node = map(need_program, ("munged", "slurmctld", "slurmd"))
    name = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(f"""
        ClusterName=test
        SlurmctldHost={name}(127.0.0.1)
        SlurmUser=root
        AuthType=auth/munge
        AuthInfo=socket={folder}/munge.sock
        ProctrackType=proctrack/linuxproc
        TaskPlugin=task/none
        JobAcctGatherType=jobacct_gather/none
        MpiDefault=none
        MailProg=/bin/true
        SelectType=select/cons_tres
        SelectTypeParameters=CR_CPU
        SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
        SlurmdParameters=config_overrides
        ReturnToService=2
        KillWait=5
        StateSaveLocation={folder}/state
        SlurmdSpoolDir={folder}/spool
        SlurmctldPidFile={folder}/controller.pid
        SlurmdPidFile={folder}/node.pid
        NodeName={name} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
        PartitionName=debug Nodes=ALL Default=YES State=UP
    """)
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n")
    (folder / "munge.key").write_bytes(os.urandom(1024))
    (folder / "munge.key").chmod(0o600)
    environment = {**os.environ, "SLURM_CONF": str(folder / "slurm.conf")}
    munge_files = {"key-file": "key", "socket": "sock", "pid-file": "pid", "seed-file": "seed"}
    munge = [f"--{option}={folder}/munge.{suffix}" for option, suffix in munge_files.items()]
    with ExitStack() as stack:
        host = Host(stack)
        host.run("ip address add 127.0.0.2/8 dev lo")  # or Slurm resolves no address at all
        for daemon in ([munged, "-F", *munge], [controller, "-D"], [node, "-D"]):
            stack.enter_context(running([*host.wrapper, *daemon], folder / "log", env=environment))
            wait_until((folder / "munge.sock").exists, "munge")
        slurm = Slurm(host, environment)
        wait_until(lambda: slurm.run("sinfo -h -o %T || true") == "idle", "Slurm")
        try:
            yield slurm
        finally:
            slurm.run("scancel --partition=debug")
            wait_until(lambda: not slurm.jobs(), "the last jobs")
