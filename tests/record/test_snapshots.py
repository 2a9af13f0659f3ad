"""A profile is there while the program runs, and however it ends."""

import os
import signal
import threading
import time
import types

import pytest

import hotstep
from hotstep.record import interference, snapshots
from tests.record.helpers import functions, run, write
from tests.record.jobs import eventually, notes, running

WAITS = """
    import sys
    def work(): pass
    def hang(): sys.stdin.readline()
    for _ in range(7): work()
    print("ready")
    hang()
"""


def calls(path, function="work"):
    profile = hotstep.load(path)
    return profile.data.frames and functions(profile).get(function, {}).get("calls")


def test_a_running_job_shows_its_calls_and_where_it_hangs(tmp_path):
    path = tmp_path / "job.hotstep"
    with running(tmp_path, WAITS, interval=0.1) as job:
        eventually(lambda: calls(path, "hang"))
        job.kill()
        job.wait()
    profile = hotstep.load(path)
    (stack,) = profile.data.thread_stacks
    assert [(frame.function, frame.line) for frame in stack.frames] == [
        ("hang", 4),
        ("<module>", 7),
    ]
    assert (calls(path), profile.data.run.finished) == (7, False)
    assert [row["name"] for row in profile.tree().rows if row["kind"] == "thread"] == ["MainThread"]


def test_a_job_that_is_killed_at_once_leaves_a_file_that_opens(tmp_path):
    write(tmp_path, "job.py", "import os\nos.kill(os.getpid(), 9)\n")
    assert run(tmp_path, "job.py").returncode == -signal.SIGKILL
    assert "had only just started" in str(hotstep.load(tmp_path / "job.hotstep"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_then_ends_the_job(tmp_path, number):
    with running(tmp_path, WAITS) as job:
        job.send_signal(number)
        assert job.wait() == -number
    assert calls(tmp_path / "job.hotstep") == 7


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_handler_that_is_installed_later_runs_after_the_save(tmp_path, number):
    source = f"""
        import os, signal, sys, time
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
        assert signal.signal(signal.SIGTERM, signal.SIG_DFL) is signal.SIG_DFL
        signal.signal({number}, lambda *_: os._exit(42))
        def work(): time.sleep(1)
        work()
        print("ready")
        sys.stdin.readline()
    """
    with running(tmp_path, source) as job:
        job.send_signal(number)
        assert job.wait() == 42
    assert calls(tmp_path / "job.hotstep") == 1
    assert number.name in notes(tmp_path / "job.hotstep")


def test_an_earlier_handler_runs_once_and_before_the_next_line(tmp_path):
    path, seen = tmp_path / "job.hotstep", []
    before = signal.signal(signal.SIGTERM, lambda *_: seen.append(path.read_bytes()))
    try:
        with hotstep.profile(output=path):
            os.kill(os.getpid(), signal.SIGTERM)
            assert len(seen) == 1
        os.kill(os.getpid(), signal.SIGTERM)
    finally:
        signal.signal(signal.SIGTERM, before)
    assert len(seen) == 2
    path.write_bytes(seen[0])
    assert "SIGTERM" in notes(path)


def test_an_ignored_signal_stays_ignored(tmp_path):
    source = "import signal, sys\nsignal.signal(15, signal.SIG_IGN)\nprint()\nsys.stdin.read()\n"
    with running(tmp_path, source) as job:
        job.terminate()
        job.communicate("")
        assert job.returncode == 0


def test_a_job_that_is_stuck_in_c_with_the_gil_still_dies(tmp_path):
    source = "import itertools\nsum(itertools.chain(filter(None, map(print, 'a')), range(10**15)))"
    with running(tmp_path, source) as job:
        job.terminate()
        assert job.wait(60) == -signal.SIGTERM


def test_a_forked_child_dies_of_a_signal_and_leaves_the_file_alone(tmp_path):
    source = """
        import os, time
        if not (child := os.fork()):
            time.sleep(600)
        os.kill(child, 15)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    write(tmp_path, "job.py", source)
    assert run(tmp_path, "job.py").stdout == "-15\n"
    assert "SIGTERM" not in notes(tmp_path / "job.hotstep")


def test_a_deleted_folder_gets_one_warning_and_the_job_goes_on(tmp_path):
    (tmp_path / "out").mkdir()
    with running(tmp_path, WAITS, interval=0.02, options=["-o", "out/job.hotstep"]) as job:
        (tmp_path / "out").rename(tmp_path / "gone")
        assert "cannot be written" in job.stderr.readline()
        time.sleep(0.3)
        _, rest = job.communicate("\n")
    assert job.returncode == 0
    assert "cannot be written" not in rest and "saved" not in rest


def test_a_full_disk_leaves_the_last_good_snapshot(tmp_path):
    source = """
        import resource, sys
        def work(): pass
        work()
        print("ready")
        sys.stdin.readline()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        sys.stdin.readline()
    """
    with running(tmp_path, source, interval=0.05) as job:
        eventually(lambda: calls(tmp_path / "job.hotstep"))
        print(file=job.stdin, flush=True)
        assert "cannot be written" in job.stderr.readline()
        _, rest = job.communicate("\n")
    assert (job.returncode, "cannot be written" in rest) == (0, False)
    assert calls(tmp_path / "job.hotstep") == 1
    assert sorted(os.listdir(tmp_path)) == ["job.hotstep", "job.py"]


def test_the_programs_own_modules_and_ours_stay_apart(tmp_path):
    names = ("queue", "statistics", "zipfile", "tempfile", "json")
    for name in names:
        write(tmp_path, f"elsewhere/{name}.py", "mine = True\n")
    source = f"""
        import os, sys
        assert "numpy" not in sys.modules
        print("ready")
        def work(): pass
        work()
        sys.stdin.readline()
        assert all(__import__(name).mine for name in {names})
    """
    write(tmp_path, "elsewhere/job.py", source)
    with running(tmp_path, "", interval=0.5, options=["elsewhere/job.py"]) as job:
        eventually(lambda: calls(tmp_path / "job.hotstep"))
        _, messages = job.communicate("\n")
    assert job.returncode == 0, messages
    assert hotstep.load(tmp_path / "job.hotstep").data.run.finished
    write(tmp_path, "elsewhere/job.py", f"assert all(__import__(n).mine for n in {names})")
    assert run(tmp_path / "elsewhere", "job.py").returncode == 0


def test_snapshots_are_unseen_by_the_program(tmp_path, monkeypatch):
    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0.01)
    path, threads = tmp_path / "job.hotstep", threading.enumerate()
    with hotstep.profile(output=path) as recording:
        first = path.stat().st_size
        eventually(lambda: path.stat().st_size != first)
        assert threading.enumerate() == threads
    files = {frame.file for frame in recording.result.data.frames}
    assert not [file for file in files if "numpy" in file or "zipfile" in file]


def test_forks_beside_snapshots_and_operators_all_end(tmp_path, monkeypatch):
    import torch

    monkeypatch.setattr(snapshots, "INTERVAL_SECONDS", 0)
    value, done = torch.ones(2), threading.Event()

    def compute():
        while not done.wait(0.0001):
            value.add(1)

    with hotstep.profile(output=tmp_path / "job.hotstep", every=2):
        threads = [threading.Thread(target=compute) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = []
        for _ in range(20):
            hotstep.step()
            if not (child := os.fork()):
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(60)
                with hotstep.profile():
                    value.add(1)
                os._exit(0)
            statuses.append(os.waitpid(child, 0)[1])
        done.set()
        for thread in threads:
            thread.join()
    assert statuses == [0] * 20


def test_a_step_that_a_snapshot_slowed_is_not_the_slowest(spend, monkeypatch):
    now = [0]
    clock = types.SimpleNamespace(perf_counter_ns=lambda: now[0], thread_time_ns=lambda: now[0])
    monkeypatch.setattr(interference, "time", clock)

    def take(milliseconds):
        now[0] += milliseconds * 1_000_000
        spend(milliseconds * 1_000_000)

    with hotstep.profile() as recording:
        for own, snapshot in [(10, 0), (10, 0), (10, 500), (10, 0), (30, 5), (20, 0)]:
            take(own)
            with interference.working():
                take(snapshot)
            hotstep.step()
    timelines = {timeline.title: timeline.step for timeline in recording.result.data.timelines}
    assert timelines["slowest"] == 4
    assert "snapshots ran beside 1 step," in " ".join(recording.result.data.notes)
