"""The files in cluster/, and cluster files as people write them."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from distributed.cli import dask_scheduler, dask_worker

from asrbatch.cli import run as run_command
from asrbatch.cli.arguments import Parser
from asrbatch.errors import AsrbatchError, UsageError
from asrbatch.execution import WorkerOptions, start_workers
from asrbatch.execution.cluster_file import SYSTEMS, read_cluster_file
from tests.cluster.common import need_jobqueue
from tests.support import ROOT, TOOLS, need, need_module

LEAST = "system: slurm\ncores: 4\nmemory: 8GB\n"


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "c.yaml").write_bytes(text.encode(encoding))
    return read_cluster_file(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_type_it(tmp_path, encoding):
    text = (
        "# 한\r\n---\r\nType: SLURM\r\n\r\nCores: '4'\r\nmemory: 8 gb\r\nwalltime: 1:30:00\r\n"
        "partition: no\r\naccount: 0123\r\ninterface:\r\njob-extra-directives: --qos=low\r\n"
    )
    spec = read(tmp_path, text, encoding)
    assert (spec.system, spec.cores, spec.jobs) == ("slurm", 4, 1)
    assert spec.settings == {
        "memory": 8 * 10**9,
        "walltime": 5400,
        "queue": "no",
        "account": "0123",
        "job_extra_directives": ["--qos=low"],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "needs `key: value` lines"),
        ("system: slurm\n", "lacks cores and memory"),
        (LEAST + "Cores: 8", "line 4: cores is given twice"),
        (LEAST + "jobs: 2.5", "jobs takes a whole number"),
        (LEAST + "walltime: 01:30", "HH:MM:SS"),
        (LEAST + "queue: [a, b]", "queue takes one value"),
        (LEAST + "job_script_prologue:\n- echo a: b", "with quotes"),
        (LEAST + "dashboard_address: ':8787'", "HOST:PORT"),
        (LEAST + "\tjobs: 2", "line 4: .*fix the YAML"),
        (LEAST.replace("8GB", "8"), "with its unit"),
        (LEAST.replace("8GB", "500MB"), "all the cores of a job"),
        (LEAST.replace("slurm", "condor"), "one of slurm, pbs, sge, lsf"),
        (LEAST + "#" * 70_000, "over 64 kB"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_mistake_gets_one_line(tmp_path, text, cause):
    with pytest.raises(UsageError, match=cause) as failure:
        read(tmp_path, text)
    assert "\n" not in str(failure.value)


HEADERS = {
    "slurm": ["#SBATCH --cpus-per-task=16", "#SBATCH --mem=23G", "#SBATCH -t 04:00:00"],
    "pbs": ["#PBS -l select=1:ncpus=16:mem=23GB", "#PBS -l walltime=04:00:00"],
    "sge": ["#$ -pe smp 16", "#$ -l h_rt=04:00:00"],
    "lsf": ["#BSUB -n 16", "#BSUB -W 04:00"],
}


# In a process of its own, since importing dask-jobqueue takes over Ctrl-C.
_SCRIPTS = """
import asyncio, json, os, sys
from asrbatch.execution.cluster_file import read_cluster_file
from asrbatch.execution.jobqueue import make_cluster
async def script(path):
    return make_cluster(read_cluster_file(path), ".", "/a b/key.pem").job_script()
print(json.dumps([asyncio.run(script(path)) for path in sys.argv[1:]]), flush=True)
os._exit(0)
"""


def job_scripts(folder, *paths):
    need_jobqueue()
    command = [sys.executable, "-c", _SCRIPTS, *paths]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return json.loads(subprocess.check_output(command, cwd=folder, env=environment))


def test_each_example_gives_its_systems_script(tmp_path):
    scripts = job_scripts(tmp_path, *(ROOT / "cluster" / f"{system}.yaml" for system in SYSTEMS))
    for system, script in zip(SYSTEMS, scripts, strict=True):
        assert set(HEADERS[system]) <= set(script.splitlines())
        assert "--nthreads 16" in script and "--tls-key '/a b/key.pem'" in script
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)


def test_other_keys_go_to_jobqueue(tmp_path):
    more = "job-cpu: 6\njob_directives_skip: [--mem]\nworker_extra_args: [--lifetime, 1h]\n"
    read(tmp_path, LEAST + more + "processes: 2\n")
    (script,) = job_scripts(tmp_path, "c.yaml")
    assert "--cpus-per-task=6" in script and "#SBATCH --mem" not in script
    assert "--lifetime 1h" in script and "--nworkers 2" in script


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (LEAST + "job: 3", "line 4: there is no key 'job'; did you mean jobs"),
        (LEAST + "protocol: tcp", "line 4: there is no key 'protocol'"),
        (LEAST.replace("slurm", "lsf"), "bsub is not on PATH"),
    ],
    ids=lambda value: value[-10:],
)
def test_a_cluster_that_cannot_start_says_why(tmp_path, monkeypatch, text, cause):
    need_jobqueue()
    monkeypatch.setenv("PATH", os.devnull)
    read(tmp_path, f"{text}\nshared_temp_directory: {tmp_path}")
    options = WorkerOptions(cluster=tmp_path / "c.yaml")
    with pytest.raises(AsrbatchError, match=cause), start_workers(options):
        pass
    assert os.listdir(tmp_path) == ["c.yaml"]


def operator_schema(kind):
    path = next((TOOLS / "dask-kubernetes").rglob(f"crds/{kind.lower()}.yaml"), None)
    need(path, "the package dask-kubernetes in .tools")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    definition = yaml.load(path.read_text(), loader)["spec"]
    (version,) = definition["versions"]
    return f"{definition['group']}/{version['name']}", strict(version["schema"]["openAPIV3Schema"])


def strict(schema):
    """Kubernetes drops or refuses unknown fields, which JSON Schema lets through."""
    for part in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        strict(part)
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    if schema.get("format") == "int-or-string" or schema.get("x-kubernetes-int-or-string"):
        schema["type"] = ["integer", "string"]
    return schema


def commands(node):
    if isinstance(node, dict):
        yield from [node["args"]] if "args" in node else commands(list(node.values()))
    elif isinstance(node, list):
        for child in node:
            yield from commands(child)


@pytest.mark.parametrize("name", ["job", "cluster"])
def test_manifests_fit_the_operators_schema_and_the_programs_options(name):
    jsonschema = need_module("jsonschema")
    manifest = yaml.safe_load((ROOT / "cluster" / "kubernetes" / f"{name}.yaml").read_text())
    version, schema = operator_schema(manifest["kind"])
    assert manifest["apiVersion"] == version
    validator = jsonschema.Draft4Validator(schema["properties"]["spec"])
    validator.validate(manifest["spec"])
    cluster = manifest["spec"].get("cluster", manifest)["spec"]
    cluster["worker"]["spec"]["containers"][0]["imagee"] = "a typo"
    assert not validator.is_valid(manifest["spec"])

    found = {}
    for _, command, *arguments in commands(manifest):
        found[command] = arguments
        assert "--tls-key=/tls/tls.key" in arguments
    for command, program in {"worker": dask_worker, "scheduler": dask_scheduler}.items():
        options = [
            word for option in program.main.params for word in option.opts + option.secondary_opts
        ]
        assert {word.partition("=")[0] for word in found[command] if word[0] == "-"} <= set(options)
    if name == "job":
        parser = Parser(prog="asrbatch run")
        run_command.add_arguments(parser)
        parser.parse(found["run"])
