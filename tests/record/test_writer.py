"""A profile is there while the program runs, and however it ends."""

import os
import signal
import subprocess
import sys
import threading

import pytest

import hotstep
from hotstep.pending import Process
from tests.record.helpers import by, functions, record, run, write
from tests.record.jobs import eventually, notes, running, writer_of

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


def test_a_job_that_is_killed_at_once_leaves_its_stack(tmp_path):
    write(tmp_path, "job.py", "import os\nos.kill(os.getpid(), 9)\n")
    assert run(tmp_path, "job.py").returncode == -signal.SIGKILL
    (stack,) = hotstep.load(tmp_path / "job.hotstep").data.thread_stacks
    assert [(frame.function, frame.line) for frame in stack.frames] == [("<module>", 2)]


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGSEGV"])
def test_a_signal_to_the_group_loses_no_call_and_no_stack(tmp_path, name):
    source = """
        import itertools, threading, time
        def work(): pass
        def wait(ready):
            ready.release(), time.sleep(600)
        def spin():
            sum(itertools.chain(filter(None, map(print, "a")), range(10**15)))  # with the GIL
        for _ in range(7): work()
        ready = threading.Semaphore(0)
        threading.Thread(target=wait, args=[ready], name="waiter").start()
        ready.acquire(), time.sleep(0.1)
        spin()
    """
    with running(tmp_path, source) as job:
        os.killpg(job.pid, signal.Signals[name])
        assert job.wait() == -signal.Signals[name]
        assert job.stderr.read() == ""  # it ends, so the writer does not hold it
    profile = hotstep.load(tmp_path / "job.hotstep")
    assert functions(profile)["work"]["calls"] == 7
    innermost = {
        s.thread: (s.frames[0].function, s.frames[0].line) for s in profile.data.thread_stacks
    }
    assert innermost == {"MainThread": ("spin", 7), "waiter": ("wait", 5)}
    assert functions(profile)["wait"]["total_ns"] > 90_000_000
    eventually(lambda: not os.listdir(tmp_path / "tmp"))


def test_if_the_writer_is_killed_too_the_last_snapshot_remains(tmp_path):
    path = tmp_path / "job.hotstep"
    with running(tmp_path, WAITS, interval=0.05) as job:
        eventually(lambda: calls(path, "hang"))
        os.kill(writer_of(path), signal.SIGKILL)
        job.kill()
    assert calls(path) == 7


def test_if_only_the_writer_dies_the_program_goes_on_and_saves_itself(tmp_path):
    path = tmp_path / "job.hotstep"
    with running(tmp_path, WAITS + "    work()\n") as job:
        os.kill(writer := writer_of(path), signal.SIGKILL)
        eventually(lambda: not Process.of(writer).is_running())
        _, messages = job.communicate("\n")
    assert (job.returncode, calls(path), "saved job.hotstep" in messages) == (0, 8, True)
    assert not os.listdir(tmp_path / "tmp")


def test_the_fallback_loses_only_its_last_window(tmp_path):
    source = """
        import os, time
        def work(): pass
        for _ in range(7): work()
        time.sleep(0.6), work()
        os.kill(os.getpid(), 9)
    """
    write(tmp_path, "job.py", source)
    assert run(tmp_path, "--collector", "torch", "job.py").returncode == -signal.SIGKILL
    assert calls(tmp_path / "job.hotstep") == 7


def test_an_ignored_signal_stays_ignored(tmp_path):
    source = "import signal, sys\nsignal.signal(15, signal.SIG_IGN)\nprint()\nsys.stdin.read()\n"
    with running(tmp_path, source) as job:
        job.terminate()
        job.communicate("")
        assert job.returncode == 0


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
    assert hotstep.load(tmp_path / "job.hotstep").data.run.finished


def test_a_deleted_folder_gets_a_warning_and_the_job_goes_on(tmp_path):
    source = """
        import hotstep, select, sys
        print("ready")
        while not select.select([sys.stdin], [], [], 0.05)[0]:
            hotstep.step()
    """
    (tmp_path / "out").mkdir()
    with running(tmp_path, source, interval=0.02, options=["-o", "out/job.hotstep"]) as job:
        (tmp_path / "out").rename(tmp_path / "gone")
        assert "cannot be written" in job.stderr.readline()
        _, rest = job.communicate("\n")
    assert job.returncode == 0
    assert "saved" not in rest and " steps" in rest


@pytest.mark.parametrize("collector", ["native", "torch"])
def test_a_full_temporary_disk_stops_the_recording_and_not_the_program(tmp_path, collector):
    source = """
        import resource, time
        def work(): pass
        work(), time.sleep(0.6)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for number in range(5000):
            exec(f"def f{number}(): pass\\nf{number}()")
        print("done")
    """
    write(tmp_path, "job.py", source)
    ours = run(tmp_path, "--collector", collector, "job.py")
    assert (ours.returncode, ours.stdout) == (0, "done\n")
    assert ours.stderr.count("recording has stopped, and the program goes on") == 1
    assert calls(tmp_path / "job.hotstep") == 1


def test_without_a_temporary_folder_the_profile_is_saved_at_the_end(tmp_path):
    write(tmp_path, "job.py", "def work(): pass\nwork()\n")
    ours = run(tmp_path, "job.py", TMPDIR=str(tmp_path / "missing"))
    assert (ours.returncode, calls(tmp_path / "job.hotstep")) == (0, 1)
    assert "check TMPDIR" in ours.stderr


def test_a_profile_can_go_to_standard_output(tmp_path):
    write(tmp_path, "job.py", "def work(): pass\nwork()\n")
    command = [sys.executable, "-m", "hotstep", "run", "-o", "/dev/stdout", "job.py"]
    saved = subprocess.run(command, cwd=tmp_path, capture_output=True, check=True).stdout
    (tmp_path / "copy.hotstep").write_bytes(saved)
    assert calls(tmp_path / "copy.hotstep") == 1


BLOCKS = """
    import hotstep, os, sys
    def work(): pass
    work()
    for turn in range(3):
        with hotstep.profile(output="block.hotstep", stop_after=2) as recording:
            while True:
                work()
                if sys.argv[1:] and turn == 2: os.kill(os.getpid(), 9)
                hotstep.step()
        work()
    print(recording.result.steps().run["steps"])
"""


def test_blocks_inside_a_run_have_their_own_profiles_and_are_part_of_its(tmp_path):
    write(tmp_path, "job.py", BLOCKS)
    assert run(tmp_path, "job.py").stdout == "2\n"
    assert (calls(tmp_path / "block.hotstep"), calls(tmp_path / "job.hotstep")) == (2, 10)
    whole = hotstep.load(tmp_path / "job.hotstep")
    assert (whole.data.run.steps, whole.data.run.finished) == (6, True)
    assert by(whole.functions().rows, "name")["<module>"]["calls"] == 1
    assert "No steps were found" not in notes(tmp_path / "job.hotstep")


def test_a_kill_inside_a_block_loses_nothing_of_the_run(tmp_path):
    write(tmp_path, "job.py", BLOCKS)
    assert run(tmp_path, "job.py", "die").returncode == -signal.SIGKILL
    assert calls(tmp_path / "job.hotstep") == 8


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


def test_forks_beside_snapshots_and_operators_all_end(tmp_path, monkeypatch):
    import torch

    record(list)  # or each child would import all that a result needs
    monkeypatch.setenv("HOTSTEP_SNAPSHOT_SECONDS", "0.05")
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
