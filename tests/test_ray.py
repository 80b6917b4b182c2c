"""A study on a real two-node Ray cluster that lives on 127.0.0.1."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import BRIEF, ROOT, TENNIS, checked, connections_of, flags, wait_until

import tennis_lab

pytestmark = pytest.mark.slow
LOOPBACK_ONLY = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """The cluster's address, and each node's own scratch folder and process."""
    own_token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    for name, value in (LOOPBACK_ONLY | own_token).items():
        monkeypatch.setenv(name, value)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    address, nodes = f"127.0.0.1:{port}", {}
    common = ["--block", "--node-ip-address=127.0.0.1", "--num-cpus=1", "--disable-usage-stats"]
    common += ["--object-store-memory=100000000", '--resources={"TPU": 0}']
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as state:
        head = [
            "--head",
            f"--port={port}",
            "--include-dashboard=false",
            "--no-monitor",
            f"--temp-dir={state}",
        ]
        try:
            for name, role in (("head", head), ("second", [f"--address={address}"])):
                scratch, log = tmp_path / name, tmp_path / f"{name}.log"
                scratch.mkdir()
                with log.open("w") as output:
                    nodes[scratch] = psutil.Popen(
                        [
                            sys.executable,
                            "-u",
                            ROOT / "tests" / "ray_node.py",
                            "start",
                            *role,
                            *common,
                        ],
                        cwd=scratch,
                        env=os.environ | {"TMPDIR": str(scratch), "RAY_TMPDIR": state},
                        stdout=output,
                        stderr=subprocess.STDOUT,
                    )
                wait_until(lambda: "started" in log.read_text() or nodes[scratch].poll())  # noqa: B023
                assert "runtime started" in log.read_text(), log.read_text()
            yield address, nodes
        finally:
            for node in nodes.values():
                with suppress(psutil.NoSuchProcess):
                    for process in [*node.children(recursive=True), node]:
                        with suppress(psutil.NoSuchProcess):
                            process.kill()
                node.wait()


def test_a_study_survives_a_killed_worker(cluster):
    address, nodes = cluster
    settings = BRIEF | {"max_steps": 40_000, "stop_when_solved": False}
    command = [
        *TENNIS,
        "study",
        "--ray",
        address,
        "--seeds",
        "4",
        "--out",
        "study",
        *flags(settings),
    ]
    with subprocess.Popen(command) as process:
        try:
            for scratch in nodes:  # Both nodes work, each in a folder that the other never reads.
                wait_until(lambda: list(scratch.glob("tennis-run-*/episodes.csv")))  # noqa: B023
            everyone = [each for node in nodes.values() for each in node.children(recursive=True)]
            assert "dashboard.py" not in str([each.cmdline() for each in everyone])
            peers = {x.raddr.ip for each in everyone for x in connections_of(each) if x.raddr}
            assert peers <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
            scratch, node = list(nodes.items())[1]
            next(
                each
                for each in node.children(recursive=True)
                if "run_job" in " ".join(each.cmdline())
            ).kill()
            process.wait(600)
        finally:
            process.kill()
    assert process.returncode == 0
    (abandoned,) = scratch.glob("tennis-run-*")
    seed = json.loads((abandoned / "config.json").read_text())["seed"]
    assert tennis_lab.open_study("study").runs["steps"].tolist() == [40_000] * 4
    returned = tennis_lab.open_run(next(Path("study/runs").glob(f"*-seed{seed}")))
    assert returned.episodes.equals(
        tennis_lab.train(seed=seed, progress=False, **settings).episodes
    )
    assert returned.policy.is_finite()


def test_nodes_run_an_edited_helper_and_a_learner_that_only_this_machine_has(cluster):
    helper = (ROOT / "tennis_agents.py").read_text("utf-8")
    edited = helper.replace("(values - targets) ** 2", "0 * values + 7")
    Path("tennis_agents.py").write_text(edited, "utf-8")
    Path("mine.py").write_text(
        "from tennis_agents import MADDPG\nclass Quiet(MADDPG):\n    noise_level = 0.125\n"
    )
    options = ["--learner", "mine:Quiet", "--seeds", 1, "--out", "study", *flags(BRIEF)]
    checked([*TENNIS, "study", "--ray", cluster[0], "--no-smooth-l1", *options])
    last = tennis_lab.open_run(next(Path("study/runs").iterdir())).updates.iloc[-1]
    assert (last["critic_loss_A"], last["noise"]) == (7, 0.125)
