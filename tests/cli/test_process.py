"""What only a real process shows: its imports, its streams and its exit status."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from fastmlp import MLP, Dense

COMMAND = [sys.executable, "-m", "fastmlp"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and pipes")


@pytest.fixture
def predict(tmp_path):
    MLP(1, [Dense(2)]).save(tmp_path / "model")
    np.save(tmp_path / "x.npy", np.zeros((200_000, 1)))
    return ["predict", tmp_path / "model", tmp_path / "x.npy"]


def imports(*arguments):
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], check=True, **PIPES)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_commands_import_only_what_they_need(predict):
    assert imports("--help") & {"argparse", "numba", "pandas", "sklearn", "PIL"} == {"argparse"}
    assert imports(*predict) & {"numba", "pandas", "sklearn", "matplotlib", "pooch"} == {"numba"}


@posix
def test_a_closed_pipe_ends_quietly(predict):
    with subprocess.Popen([*COMMAND, *predict], **PIPES) as process:
        assert process.stdout.readline() == "prediction\n"
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@posix
def test_ctrl_c_keeps_the_old_file(tmp_path):
    (path := tmp_path / "model").write_text("old")
    with subprocess.Popen(
        [*COMMAND, "train", "--epochs", "100000", "--out", path],
        **PIPES,
    ) as process:
        assert process.stdout.readline().startswith("digits")
        process.send_signal(signal.SIGINT)
        assert process.communicate()[1].endswith("fastmlp: interrupted\n")
    assert (process.returncode, path.read_text()) == (130, "old")
