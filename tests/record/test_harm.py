"""Programs behave under `hotstep run` as they do under `python`."""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import hotstep
from hotstep.record import listener
from hotstep.record.patches import Target
from hotstep.record.processes.session import Session
from tests.record.helpers import functions, python, record, run, write
from tests.shared_files import ROOT

CASES = Path(__file__).parent / "cases"
COLLECTORS = pytest.mark.parametrize("collector", ["native", "torch"])


@COLLECTORS
@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("block_under_run", "1"),
        ("finalizer_on_another_thread", "done"),
        ("own_profile_hook", "1"),
        ("shadowed_module", "done"),
        ("signal_order", "[15]"),
        ("spawned_class_from_main", "[Box(n=4)]"),
        ("timeout_from_a_signal", "lost 0"),
    ],
)
def test_a_program_prints_what_it_should(tmp_path, collector, name, output):
    if name == "finalizer_on_another_thread":
        pytest.importorskip("tkinter")
    words = "--collector", collector, CASES / f"{name}.py"
    ours = run(tmp_path, *words, HOTSTEP_SNAPSHOT_SECONDS="0.1")
    assert (ours.returncode, ours.stdout) == (0, output + "\n"), ours.stderr
    assert f"saved {name}.hotstep" in ours.stderr
    assert "fault" not in ours.stderr


def test_a_batch_is_not_read(tmp_path):
    script = CASES / "batch_that_augments.py"
    assert run(tmp_path, script).stdout == python(tmp_path, script).stdout != ""
    assert hotstep.load(tmp_path / "batch_that_augments.hotstep").data.run.samples == 2


def test_a_file_with_the_number_of_standard_error_gets_nothing(tmp_path):
    assert run(tmp_path, CASES / "closed_stderr.py").returncode == 0
    assert (tmp_path / "results.csv").read_text() == "a,b\n1,2\n"
    assert hotstep.load(tmp_path / "closed_stderr.hotstep").data.run.finished


def test_a_block_ends_under_gevents_patches(tmp_path):
    pytest.importorskip("gevent")
    assert python(tmp_path, CASES / "gevent_block.py").stdout == "done\n"
    assert hotstep.load(tmp_path / "gevent.hotstep").data.run.finished


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error::torch.jit.TracerWarning")
@COLLECTORS
def test_tracing_gets_no_warning_and_the_same_graph(collector):
    def trace():
        model = torch.nn.Linear(2, 2)
        graphs.append(str(torch.jit.trace(model, torch.ones(1, 2)).graph).count("aten::"))
        graphs.append(str(torch.jit._get_trace_graph(model, torch.ones(1, 2))[0]).count("aten::"))

    graphs = []
    trace()
    record(trace, collector=collector)
    assert graphs[:2] == graphs[2:]


@COLLECTORS
def test_the_program_gets_no_thread_handler_descriptor_child_or_package(tmp_path, collector):
    source = """
        import os, sys, time
        def work(): time.sleep(0.4)
        work(), work()
        status = [line for line in open("/proc/self/status") if line.startswith(("Sig", "Threads"))]
        print([line for line in status if not line.startswith("SigQ")], os.listdir("/proc/self/fd"))
        tops = {name.partition(".")[0] for name in sys.modules}
        others = tops - sys.stdlib_module_names - {"__mp_main__"}
        print(sorted(name for name in others if not name.startswith("hotstep")), len(os.environ))
        try:
            os.wait()
        except ChildProcessError:
            print("no child")
    """
    write(tmp_path, "job.py", source)
    ours = run(tmp_path, "--collector", collector, "job.py", HOTSTEP_SNAPSHOT_SECONDS="0.1")
    assert ours.stdout == python(tmp_path, "job.py", HOTSTEP_SNAPSHOT_SECONDS="0.1").stdout


def test_torch_and_its_workers_bring_in_no_package_of_ours(tmp_path):
    source = """
        import sys, torch
        torch.multiprocessing.set_start_method("fork")
        model = torch.nn.Linear(2, 2)
        for batch in torch.utils.data.DataLoader(torch.ones(4, 2), num_workers=1):
            model(batch).sum().backward()
        print([m for m in sys.modules if m.startswith(("hotstep.record.writer", "msgspec"))])
    """
    write(tmp_path, "job.py", source)
    for options in (["--memory", "--shapes"], ["--collector", "torch"]):
        assert run(tmp_path, *options, "job.py").stdout == "[]\n"


def test_a_program_that_closes_every_descriptor_keeps_its_files_and_its_profile(tmp_path):
    source = """
        import os
        os.closerange(3, 1000)
        files = [open(f"{number}.txt", "w") for number in range(20)]
        for number in range(3000):
            exec(f"def f{number}(): pass\\nf{number}()")
    """
    write(tmp_path, "job.py", source)
    assert run(tmp_path, "job.py").returncode == 0
    assert {path.read_text() for path in tmp_path.glob("*.txt")} == {""}
    assert functions(hotstep.load(tmp_path / "job.hotstep"))["f2999"]["calls"] == 1


def test_hooks_run_none_of_the_programs_code():
    ran = []

    class Watched:
        def __getattribute__(self, name):
            ran.append(name)
            return object.__getattribute__(self, name)

    class Batch(Watched, dict):
        def values(self):
            ran.append("values")

    class Items(Watched, list):
        def __iter__(self):
            ran.append("iter")

    class Tensor(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, *_arguments, **_keywords):
            ran.append(function)

    class Net(Watched, torch.nn.Linear):
        def forward(self, batch):
            return None

    def program():
        ran.clear()
        model(batch)
        seen.append(list(ran))

    model, seen = Net(2, 2), []
    batch = Batch(x=Items([torch.Tensor._make_subclass(Tensor, torch.ones(5, 2))]))
    program()
    assert record(program).data.run.samples == 5
    assert seen[0] == seen[1]


def test_a_hook_starts_no_collection(monkeypatch):
    classify, inside, collected_inside = listener.classify, [], []

    def allocating(code):
        inside.append(True)
        _ = [[[]] for _ in range(5000)]
        inside.clear()
        return classify(code)

    monkeypatch.setattr(listener, "classify", allocating)
    gc.callbacks.append(callback := lambda *_: collected_inside.extend(inside))
    try:
        record(lambda: None)
    finally:
        gc.callbacks.remove(callback)
    assert not collected_inside


class Cancelled(Exception):
    pass


def raise_from_a_handler(error):
    class Handler:
        def __call__(self, *_):
            signal.signal(signal.SIGUSR1, signal.SIG_DFL)
            raise error("late")

    signal.signal(signal.SIGUSR1, Handler())
    signal.raise_signal(signal.SIGUSR1)


def send_from_another_thread(error):
    thread = ctypes.c_ulong(threading.get_ident())
    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(error))


@COLLECTORS
@pytest.mark.parametrize("error", [TimeoutError, Cancelled])
@pytest.mark.parametrize("interrupt", [raise_from_a_handler, send_from_another_thread])
def test_an_exception_that_lands_in_a_hook_reaches_the_program(
    monkeypatch, capsys, collector, interrupt, error
):
    def target():
        pass

    def later():
        pass

    classify, waiting = listener.classify, [error]

    def interrupted(code):
        if code is target.__code__ and waiting:
            interrupt(waiting.pop())
        return classify(code)

    # As one of ours, so that only the exception itself shows whose it is.
    interrupted.__code__ = interrupted.__code__.replace(co_filename=listener.__file__)
    if interrupt is send_from_another_thread:
        code = interrupt.__code__.replace(co_filename=listener.__file__)
        monkeypatch.setattr(interrupt, "__code__", code)
    monkeypatch.setattr(listener, "classify", interrupted)
    with hotstep.profile(collector=collector) as recording:
        with pytest.raises(error):
            target()
        later()
    assert functions(recording.result)["later"]["calls"] == 1
    assert "fault" not in capsys.readouterr().err


def test_the_manual_lists_every_patch():
    manual = (ROOT / "docs" / "internals.md").read_text()
    assert [target.value[1] for target in Target if f"{target.value[1]}`" not in manual] == []


def test_a_timeout_is_not_taken_for_an_unreadable_source(tmp_path, monkeypatch):
    def reading(_):
        monkeypatch.undo()
        raise_from_a_handler(TimeoutError)

    code = compile("x = 1", write(tmp_path, "new.py", "x = 1"), "exec")
    with hotstep.profile(), pytest.raises(TimeoutError):
        monkeypatch.setattr(listener, "read_file", reading)
        exec(code, {})


def test_a_timeout_at_the_end_of_a_block_reaches_the_program(monkeypatch):
    monkeypatch.setattr(Session, "_conclude_here", lambda *_: raise_from_a_handler(TimeoutError))
    with pytest.raises(TimeoutError):
        record(lambda: None)
    monkeypatch.undo()
    assert record(hotstep.step).data.run.steps == 1


STEPPING_THREAD = """
import gc, threading, time, weakref, hotstep
def steps():
    while True:
        hotstep.step()
thread = threading.Thread(target=steps, daemon=True)
thread.start()
class Cycle: ...
for _ in range(10):
    with hotstep.profile():
        time.sleep(0.01)
        cycle = Cycle()
        cycle.itself, reference = cycle, weakref.ref(cycle)
        del cycle
        gc.collect()
        print(reference(), thread.is_alive())
"""


def test_a_thread_in_a_hook_outlives_the_block_and_hinders_no_collection(tmp_path):
    done = python(tmp_path, write(tmp_path, "job.py", STEPPING_THREAD))
    assert (done.stdout, done.stderr) == ("None True\n" * 10, "")


@pytest.mark.parametrize(
    "source",
    [
        "import atexit, os; print('result'); atexit.register(os._exit, 0)",
        "class Stop(KeyboardInterrupt): ...\nraise Stop",
        "import subprocess; subprocess.run(['/no/such/program'])",
    ],
    ids=["buffered output", "subclass of an interruption", "error in a patched function"],
)
def test_a_program_ends_as_under_python(tmp_path, source):
    script = write(tmp_path, "job.py", source)
    ours, theirs = (start(tmp_path, script, PYTHONUNBUFFERED="") for start in (run, python))
    assert (ours.returncode, ours.stdout) == (theirs.returncode, theirs.stdout)
    assert ours.stderr.startswith(theirs.stderr)


def test_a_full_standard_error_leaves_the_status_alone(tmp_path):
    command = [sys.executable, "-m", "hotstep", "run", write(tmp_path, "job.py", "")]
    environment = {**os.environ, "PYTHONUNBUFFERED": ""}
    with open("/dev/full", "w") as full:
        assert subprocess.run(command, cwd=tmp_path, env=environment, stderr=full).returncode == 0


def test_standard_output_that_is_a_file_takes_the_profile(tmp_path):
    script = write(tmp_path, "job.py", "import hotstep; hotstep.step()")
    command = [sys.executable, "-m", "hotstep", "run", "-o", "/dev/stdout", script]
    with open(tmp_path / "out.hotstep", "w") as output:
        subprocess.run(command, cwd=tmp_path, stdout=output, check=True)
    assert hotstep.load(tmp_path / "out.hotstep").data.run.steps == 1


def test_a_block_that_leaves_a_profiler_on_does_not_end_the_program(tmp_path):
    source = (
        "import cProfile, hotstep\nwith hotstep.profile(): cProfile.Profile().enable()\nprint(1)"
    )
    done = run(tmp_path, write(tmp_path, "job.py", source))
    assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr
    assert "saved job.hotstep" in done.stderr


def test_the_profile_outlives_the_temporary_folder(tmp_path):
    source = """
        import os, shutil, hotstep
        for _ in range(10):
            hotstep.step()
        shutil.rmtree(os.environ["TMPDIR"])
    """
    (temporary := tmp_path / "temporary").mkdir()
    done = run(tmp_path, write(tmp_path, "job.py", source), TMPDIR=str(temporary))
    assert hotstep.load(tmp_path / "job.hotstep").data.run.steps == 10, done.stderr
