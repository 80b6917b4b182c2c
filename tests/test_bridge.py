"""The gRPC bridge, against a stand-in player in a real process."""

import json
import signal
import socket
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest
from course_transcript import transcript
from support import BRIEF, ROOT, checked, connections_of, flags, new_venv, run_python, wait_until

import tennis_lab
from tennis_lab.envs.unity import builds, messages
from tennis_lab.errors import PlayerError, TennisError, import_extra
from unityagents import UnityEnvironment, UnityEnvironmentException, UnityTimeOutException

BRAIN = "TennisBrain"
ACTIONS = np.random.default_rng(0).standard_normal((200, 2, 2)).tolist()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def players():
    return [
        each
        for each in psutil.Process().children(recursive=True)
        if "stand_in" in str(each.cmdline())
    ]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_messages_match_the_reference_bytes():
    assert messages.seed_command(7).SerializeToString() == bytes.fromhex("0a0308c801 1a04 12020807")
    reset = messages.reset_command(True, {}).SerializeToString()
    assert reset == bytes.fromhex("0a0308c801 1a08 0a06 1200 1801 2001")


def test_bridge_and_simulator_give_equal_brain_infos(make_build):
    build = make_build()
    with (
        UnityEnvironment(build, seed=5) as real,
        UnityEnvironment(build, seed=5, backend="simulator") as simulated,
    ):
        assert (real.backend, simulated.backend) == ("unity", "simulator")
        assert transcript(real, ACTIONS) == transcript(simulated, ACTIONS)


@pytest.mark.slow
def test_the_genuine_client_agrees(make_build, tmp_path):
    # A good policy's actions, so that the time limit and the academy's limit are both reached.
    policy, actions = tennis_lab.load("tennis"), []

    def record(observations):
        actions.append(
            policy(observations).tolist() if len(actions) >= 200 else ACTIONS[len(actions)]
        )
        return actions[-1]

    expected = transcript(UnityEnvironment("Tennis", seed=5), [record] * 5600)
    assert any(row["global_done"] for row in expected[1:])
    assert any(row["max_reached"][1][0] and not row["global_done"] for row in expected[1:])
    Path("actions.json").write_text(json.dumps(actions))
    python = new_venv(
        tmp_path / "genuine",
        ["--no-deps", "unityagents==0.4.0"],
        ["protobuf==3.20.3", "numpy<2", "grpcio", "Pillow"],
    )
    build = make_build()
    checked([python, ROOT / "tests" / "course_transcript.py", build, free_port()])
    with UnityEnvironment(build, seed=5) as bridged:
        assert (
            json.loads(Path("genuine.json").read_text()) == transcript(bridged, actions) == expected
        )


def test_players_have_their_own_loopback_port_and_folder(make_build, monkeypatch, caplog):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    build = make_build()
    with UnityEnvironment(build) as first, UnityEnvironment(build.parent) as second:
        folders = {psutil.Process(env.proc1.pid).cwd() for env in (first, second)}
        assert len(folders) == 2 and first.port != second.port
        bound = {x.laddr.ip for x in connections_of(psutil.Process()) if x.laddr.port == first.port}
        assert bound and bound <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
        assert first.proc1.args[1:] == ["-nographics", "-batchmode", "--port", str(first.port)]
        assert "NoVis" in caplog.text
    assert not players() and not any(Path(folder).exists() for folder in folders)


def test_a_port_is_not_shared_and_is_free_again_after_closing(make_build):
    build, port = make_build(), free_port()
    for _ in range(2):
        with UnityEnvironment(build, worker_id=1, base_port=port - 1) as env:
            assert env.port == port
            with pytest.raises(UnityTimeOutException, match=f"Port {port} is in use"):
                UnityEnvironment(build, base_port=port)
            assert env.reset()[BRAIN].agents == [0, 1]


@pytest.mark.parametrize(
    ("fault", "error", "cause"),
    [
        ("exit", UnityEnvironmentException, "(?s)exited with code 1.*--port.*libGL is missing"),
        ("version", UnityEnvironmentException, "(?s)speaks API-7.*API-4.*stand-in started"),
        ("crash", UnityEnvironmentException, "(?s)exited with code 9.*fault at step 3"),
        ("freeze", UnityTimeOutException, "(?s)not answered for 0.5 s.*fault at step 3"),
    ],
)
def test_a_failing_player_is_an_error_with_its_log(make_build, fault, error, cause):
    with pytest.raises(error, match=cause):
        env = UnityEnvironment(make_build(fault))
        env.reset()
        env.step()
        env._player.timeout = 0.5 if fault == "freeze" else 30
        env.step()
        env.step()
    assert not players()


def test_a_silent_player_times_out_and_macos_gets_its_hints(make_build, monkeypatch):
    build = make_build("silent")
    monkeypatch.setattr(builds, "this_system", lambda: "macOS")
    build = build.rename(build.with_name("launcher"))
    monkeypatch.setenv("UNITYAGENTS_TIMEOUT", "0.3")
    with pytest.raises(
        UnityTimeOutException, match=r"(?s)not answered for 0.3 s.*quarantine.*Rosetta"
    ):
        UnityEnvironment(build)
    assert not players()


def test_an_interrupted_step_leaves_later_ones_in_step(make_build):
    with UnityEnvironment(make_build("slow")) as env:
        env.reset()
        env.step()
        env.step()
        previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        with pytest.raises(KeyboardInterrupt):
            env.step(np.full(4, 0.25))
        signal.signal(signal.SIGALRM, previous)
        assert (env.step(np.full(4, 0.5))[BRAIN].previous_vector_actions == 0.5).all()
        assert not env.reset()[BRAIN].vector_observations[:, :16].any()


def test_no_process_outlives_python(make_build):
    code = f"""import psutil, unityagents
env = unityagents.UnityEnvironment({str(make_build("child"))!r}); env.reset()
print(*(each.pid for each in psutil.Process().children(recursive=True)))"""
    pids = list(map(int, run_python(code).split()))
    assert len(pids) == 2
    wait_until(lambda: all(map(is_gone, pids)), seconds=20)


def lay_out(*names, start=b"#!"):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(start)
        Path(name).chmod(0o755)


@pytest.mark.parametrize(
    "name", ["my.app [1]/Tennis", "my.app [1]/Tennis.x86", "my.app [1]/Tennis.app", "my.app [1]"]
)
@pytest.mark.parametrize(
    ("system", "program"),
    [
        ("Linux", "Tennis.x86_64"),
        ("Windows", "Tennis.exe"),
        ("macOS", "Tennis.app/Contents/MacOS/Game"),
    ],
)
def test_each_system_finds_its_own_executable(monkeypatch, name, system, program):
    files = ["Tennis.x86", "Tennis.x86_64", "Tennis.exe", "UnityCrashHandler64.exe"]
    lay_out(*(f"my.app [1]/{each}" for each in [*files, "Tennis.app/Contents/MacOS/Game"]))
    monkeypatch.setattr(builds, "this_system", lambda: system)
    assert builds.find_executable(name) == Path("my.app [1]", program).absolute()


@pytest.mark.skipif(sys.platform != "linux", reason="these builds are wrong for Linux")
@pytest.mark.parametrize(
    ("file", "start", "mode", "cause"),
    [
        ("Tennis.x86_64", b"\x7fELF", 0o644, r"chmod \+x"),
        ("Tennis.x86_64", b"\x7fELF", 0o755, "Tennis_Data is missing"),
        ("Tennis.exe", b"MZ", 0o755, "build for Windows"),
        ("Tennis.x86_64", b"MZ", 0o755, "build for Windows"),
        ("Tennis.app/Contents/MacOS/Tennis", b"\xcf\xfa\xed\xfe", 0o755, "build for macOS"),
        ("Tennis.x86_64", b"junk", 0o755, "Cannot start"),
        ("Tennis", b"PK\x03\x04", 0o644, "Unzip"),
    ],
)
def test_a_build_that_cannot_run_is_an_error_not_the_simulator(file, start, mode, cause):
    lay_out(file, start=start)
    Path(file).chmod(mode)
    with pytest.raises(UnityEnvironmentException, match=cause):
        # A build for another system gives way to the simulator, unless Unity is asked for.
        UnityEnvironment("Tennis", backend="unity" if "build for" in cause else None)


def test_a_missing_extra_names_its_command():
    with pytest.raises(TennisError, match=r'pip install -e ".+\[unity\]"'):
        import_extra("grpc_that_is_not_installed", "unity")


@pytest.mark.slow
def test_commands_take_a_build_as_env(make_build, tennis):
    build, settings = make_build(), BRIEF | {"max_steps": 600}
    del settings["envs"]
    assert tennis("train", "--env", build, "--out", "run", *flags(settings))[0] == 0
    assert tennis("train", "--env", build, "--out", "run", "--resume", "--max-steps", 700)[0] == 0
    run = tennis_lab.open_run("run")
    assert (run.summary["backend"], run.summary["steps"], run.config["settings"]["envs"]) == (
        "unity",
        700,
        1,
    )
    result = json.loads(tennis("evaluate", "tennis", "--env", build, "--episodes", 3, "--json")[1])
    assert result["backend"] == "unity" and result["mean"] > 1
    assert tennis("watch", "run", "--env", build, "--seconds", 1, "--out", "a.gif")[0] == 0
    assert not players()


def test_a_player_that_dies_in_training_is_an_error(make_build):
    with pytest.raises(PlayerError, match="exited with code 9"):
        tennis_lab.train(make_build("crash"), progress=False)
