"""The files in deploy/ stay in step with the command line, the checkout and the metrics."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer
import yaml

from allocbench.cli import app
from allocbench.host.exclusive import LOCK_FOLDER_VARIABLE
from allocbench.nightly import prometheus
from allocbench.store.nights import Night

ROOT = Path(__file__).parents[2]


def read(name):
    return (ROOT / "deploy" / name).read_text()


def after(start, name):
    return re.findall(rf"^{start}(.*)", read(name), re.MULTILINE)


def parsed(arguments):
    name, *rest = arguments
    assert name == "nightly"
    return typer.main.get_command(app).commands[name].make_context(name, rest).params


def test_the_service_writes_to_its_state_folder_and_shares_the_lock():
    program, *arguments = shlex.split(*after("ExecStart=", "allocbench.service"))
    given = parsed(arguments)
    state = Path("/var/lib", *after("StateDirectory=", "allocbench.service"))
    assert Path(program).name == "allocbench"
    assert Path(given["results"]).parent == Path(given["textfile"]).parent == state
    assert after("(?:PrivateTmp|DynamicUser)=", "allocbench.service") == ["no"]


def test_the_cronjob_keeps_results_under_the_nodes_name():
    claim, cronjob = yaml.safe_load_all(read("cronjob.yaml"))
    pod = cronjob["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    given = parsed(container["args"])
    env = {each["name"]: each for each in container["env"]}
    volumes = {each["name"]: each for each in pod["volumes"]}
    mounts = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
    assert given["host"] == "$(NODE_NAME)"
    assert env["NODE_NAME"]["valueFrom"]["fieldRef"]["fieldPath"] == "spec.nodeName"
    assert mounts[str(given["results"])]["persistentVolumeClaim"] == {
        "claimName": claim["metadata"]["name"]
    }
    assert mounts[env[LOCK_FOLDER_VARIABLE]["value"]]["hostPath"]["path"] == "/tmp"


def test_the_image_is_built_from_every_package_of_the_checkout():
    assert parsed(json.loads(*after("CMD ", "Containerfile")))["results"] == Path("/results")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    copied = {name for line in after("COPY (?!-)", "Containerfile") for name in line.split()[:-1]}
    assert copied >= set(project["tool"]["setuptools"]["package-dir"].values())
    assert all((ROOT / name).exists() for name in copied)
    assert after("ARG CUDA=", "Containerfile")[0] in project["project"]["optional-dependencies"]


def test_the_images_user_can_write_the_results_and_the_report_beside_them():
    given = parsed(json.loads(*after("CMD ", "Containerfile")))
    (owned,) = after("RUN useradd .* install -d -o allocbench ", "Containerfile")
    results = Path(given["results"])
    assert {results, given["out"] or results.parent / "report"} <= set(map(Path, owned.split()))


@pytest.mark.parametrize("rule", yaml.safe_load(read("alerts.yaml"))["groups"][0]["rules"])
def test_alerts_read_metrics_that_a_night_writes(rule):
    (metric,) = re.findall(r"allocbench_\w+", rule["expr"])
    assert f'\n{metric}{{host="a"}} ' in prometheus.textfile(Night.not_run("a", "busy"))
