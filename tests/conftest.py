import os
import shlex
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from support import ROOT

import tennis_lab
from tennis_lab.cli import main
from tennis_lab.graphs.engine import Engine
from tennis_lab.process import limited_threads

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    with limited_threads(1):
        yield


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    """Tests run in an empty folder, so that none can write to the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tennis_lab.files.SECONDS_OF_PATIENCE", 0.5)
    monkeypatch.delenv("UNITYAGENTS_BACKEND", raising=False)
    monkeypatch.delenv("UNITYAGENTS_ARMS", raising=False)


@pytest.fixture(params=["torch", "compiled"])
def each_engine(request):
    with Engine(request.param):
        yield


@pytest.fixture
def compiled():
    with Engine("compiled"):
        yield


def shared(game):
    folder = ROOT.parent / "shared" / game
    if not folder.is_dir():
        pytest.skip(f"other people's recordings and weights are not in ../shared/{game}")
    return folder


@pytest.fixture(scope="session")
def reference():
    return shared("tennis")


@pytest.fixture(scope="session")
def banana_reference():
    return shared("banana")


@pytest.fixture(scope="session")
def reacher_reference():
    return shared("reacher")


@pytest.fixture(scope="session")
def solved_run(tmp_path_factory):
    return tennis_lab.train(seed=1, out=tmp_path_factory.mktemp("solved"), progress=False)


@pytest.fixture
def tennis(capsys):
    """Runs a `tennis` command, and returns its exit code, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        code = main([str(each) for each in arguments])
        return code, *capsys.readouterr()

    return run


@pytest.fixture
def refusal(tennis):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*arguments):
        code, _, errors = tennis(*arguments)
        assert code != 0
        assert len(errors.splitlines()) == 1, errors
        return errors

    return run


@pytest.fixture
def make_build(tmp_path):
    """Makes a folder laid out as a Linux build, whose program is the stand-in player."""
    if sys.platform != "linux":
        pytest.skip("the stand-in build is a Linux one")

    def make(fault="none", folder="Tennis_Linux", game="Tennis"):
        program = tmp_path / folder / f"{game}.x86_64"
        (program.parent / f"{game}_Data").mkdir(parents=True)
        player = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in_player.py"))])
        program.write_text(f'#!/bin/sh\nexec {player} --game {game} --fault {fault} "$@"\n')
        program.chmod(0o755)
        return Path(os.path.realpath(program))

    return make
