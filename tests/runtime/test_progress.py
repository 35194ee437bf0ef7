import io
import sys
import threading

import jax
import numpy as np
import pytest
from ipykernel.iostream import OutStream

from jaxcausal.runtime import progress
from jaxcausal.runtime.progress import Progress
from jaxcausal.runtime.threads import progress_bar
from jaxcausal.sampling.chains import Job, Run, Schedule
from jaxcausal.sampling.checkpoint import Checkpoint
from jaxcausal.sampling.seeds import as_key
from tests.chains import run_chains
from tests.sampling.test_chains import Walk


class Clock:
    seconds = 0.0

    def compile_for(self, seconds, meanwhile=lambda: None):
        """Really compile something, during which the clock moves on."""

        def slow(x):
            self.seconds += seconds
            meanwhile()
            return x + 1

        jax.jit(slow)(0)


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(progress, "monotonic", lambda: clock.seconds)
    return clock


class Statuses(list):
    def show(self, done, status):
        self.append(status)

    close = show


def test_the_estimate_leaves_out_compilation_and_an_earlier_runs_work(clock):
    shown = Statuses()
    with Progress(1000, shown) as bar:
        bar.skip(400)
        clock.compile_for(60)
        assert set(shown) == {"compiling"}
        bar.update(1)
        assert shown[-1] == ""
        clock.seconds += 10
        bar.update(99)
        assert shown[-1] == "00:50 left"
        clock.compile_for(600)
        clock.seconds += 10
        bar.update(100)
        assert shown[-1] == "00:40 left"


def test_there_is_no_estimate_while_another_thread_compiles(clock):
    shown = Statuses()
    with Progress(1000, shown) as bar:

        def work():
            thread = threading.Thread(target=bar.update, args=(10,))
            thread.start()
            thread.join()

        clock.compile_for(60, work)
        assert set(shown) == {"compiling"}


@pytest.mark.parametrize(("seconds_each", "lines"), [(0.001, 2), (0.024, 5), (10, 11)])
def test_a_log_gets_a_few_whole_lines(clock, capsys, seconds_each, lines):
    with progress_bar("Sampling", 5000, True) as bar:
        clock.compile_for(0)
        for _ in range(5000):
            clock.seconds += seconds_each
            bar.update(1)
    clock.compile_for(0)
    text = capsys.readouterr().err
    assert "\r" not in text
    assert text.count("\n") == lines
    assert text.startswith("Sampling: 0% after 00:00, compiling\n")
    assert text.splitlines()[-1].startswith("Sampling: 100% after")


def test_a_log_says_where_work_stopped(clock, capsys):
    def interrupted():
        with progress_bar("Selecting", 10, True) as bar:
            bar.update(3)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert capsys.readouterr().err == "Selecting: 30% after 00:00, stopped\n"


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = OutStream.__module__


@pytest.mark.parametrize("stream", [Terminal, Notebook])
def test_a_terminal_or_a_notebook_gets_a_bar_that_says_when_it_compiles(clock, monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", screen := stream())
    seen = []
    with progress_bar("Sampling", 10, True) as bar:
        clock.compile_for(60, lambda: seen.append(screen.getvalue()))
        bar.update(10)
    assert "compiling" in seen[0].split("\r")[-1]
    last = screen.getvalue().split("\r")[-1]
    assert "10/10" in last
    assert "compiling" not in last


def test_without_progress_nothing_is_written(clock, capsys):
    with progress_bar("Sampling", 10, False) as bar:
        clock.compile_for(60)
        bar.update(10)
    assert capsys.readouterr() == ("", "")


def test_chains_count_every_sweep_once_whether_run_or_resumed(tmp_path, capsys):
    jobs = [Job(Walk(), np.zeros(3, np.float32), np.float32(1))] * 2
    for _ in range(2):
        checkpoint = Checkpoint(tmp_path / "chains", "a")
        run_chains(jobs, Run(as_key(0), Schedule(5, 5, 2, 1), True, checkpoint))
        assert capsys.readouterr().err.splitlines()[-1].startswith("Sampling: 100% after")
