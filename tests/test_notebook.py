"""The magics, in a real IPython kernel."""

import ast
import os
import pstats
import re
import sys
from dataclasses import dataclass, field

import pytest

import hotstep

pytest.importorskip("ipykernel")

SET_UP = """\
%load_ext hotstep
import time, torch
net = torch.nn.Linear(4, 4)
def pause():
    time.sleep(0.02)
"""


@dataclass
class Output:
    number: int = 0
    printed: str = ""
    shown: list = field(default_factory=list)
    error: dict | None = None


class Kernel:
    def __init__(self, client, folder):
        self._client, self.folder = client, folder

    def run(self, code):
        output = Output()

        def collect(message):
            content = message["content"]
            output.printed += content.get("text", "")
            output.shown += [content["data"]] if "data" in content else []
            output.error = content if message["msg_type"] == "error" else output.error

        reply = self._client.execute_interactive(code, output_hook=collect, timeout=300)
        output.number = reply["content"]["execution_count"]
        return output

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr({expression}))").printed)


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    from jupyter_client import KernelManager

    folder = tmp_path_factory.mktemp("notebook")
    manager = KernelManager()
    # This interpreter, whatever kernels are installed.
    manager.kernel_spec.argv = [sys.executable, "-m", "ipykernel", "-f", "{connection_file}"]
    manager.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(folder)})
    client = manager.client()
    client.start_channels()
    try:
        client.wait_for_ready(timeout=120)
        kernel = Kernel(client, folder)
        assert kernel.run(SET_UP).error is None
        yield kernel
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_cell_is_recorded_with_its_source_and_without_ipythons_frames(kernel):
    output = kernel.run(
        "%%hotstep -v profile\n\nloss = net(torch.ones(3, 4)).sum()\nloss.backward()\n"
        "pause()\nprint('done')\n"
    )
    cell = f"In[{output.number}]"
    assert output.error is None and "done" in output.printed
    (summary,) = output.shown
    assert "<table>" in summary["text/html"] and cell in summary["text/plain"]
    lines = {(row["file"], row["line"]): row for row in kernel.value("profile.lines().rows")}
    assert {file for file, _ in lines} == {cell, "In[1]"}
    assert lines[cell, 3]["source"] == "loss = net(torch.ones(3, 4)).sum()"
    assert lines[cell, 3]["backward_ns"] > 0
    assert lines["In[1]", 5]["source"] == "time.sleep(0.02)"
    assert lines["In[1]", 5]["forward_ns"] >= 19e6
    tree = kernel.value("profile.tree().rows")
    assert [(row["name"], row["file"]) for row in tree if row["depth"] == 2] == [("<module>", cell)]
    assert kernel.value("profile.stacks().frames")[0] == "<module>"
    assert kernel.value("loss.ndim") == 0


def test_a_plain_recording_in_a_cell_is_as_tidy(kernel):
    output = kernel.run("import hotstep\nwith hotstep.profile() as recording:\n    pause()")
    tree = kernel.value("recording.result.tree().rows")
    outermost = [(row["name"], row["file"]) for row in tree if row["depth"] == 2]
    assert outermost == [("<module>", f"In[{output.number}]")]


def test_a_line_is_left_as_typed_and_returns_its_profile(kernel):
    output = kernel.run("""profile = %hotstep -qr text = f"{1 + 1}  $net -l 'x" """)
    assert (output.error, output.shown) == (None, [])
    assert kernel.value("text") == "2  $net -l 'x"
    assert kernel.value("type(profile).__name__") == "Profile"


def test_the_options_of_prun(kernel):
    output = kernel.run("%hotstep -s cumulative -l pause -l 1 -T 'a b.txt' -D a.prof pause()")
    (table,) = output.shown
    assert "pause" in table["text/plain"] and "sleep" not in table["text/plain"]
    assert (kernel.folder / "a b.txt").read_text() == table["text/plain"] + "\n"
    assert "pause" in {name for _, _, name in pstats.Stats(str(kernel.folder / "a.prof")).stats}
    half = kernel.run("%hotstep -l 0.5 -D a.hotstep pause(); abs(1)").shown[0]["text/plain"]
    assert "leaves out 2 of 4 rows" in half
    assert len(hotstep.load(kernel.folder / "a.hotstep").functions().rows) == 4


def test_the_options_of_run(kernel):
    output = kernel.run(
        "%%hotstep --by ops --shapes --stop-after 3 -v profile\nimport hotstep\n"
        "while True:\n    net(torch.ones(3, 4))\n    hotstep.step()"
    )
    assert output.error is None and "[3, 4]" in output.shown[0]["text/plain"]
    assert kernel.value("len(profile.steps().rows)") == 3


def test_an_error_is_shown_as_usual_after_the_profile_so_far(kernel):
    output = kernel.run("%%hotstep\npause()\n{}['absent']")
    assert (output.error["ename"], len(output.shown)) == ("KeyError", 1)
    trace = re.sub(r"\x1b\[[\d;]*m", "", "\n".join(output.error["traceback"]))
    assert "----> 3 {}['absent']" in trace
    assert "notebook.py" not in trace and "cell.py" not in trace
    assert kernel.value("__import__('sys').getprofile()") is None


def test_a_syntax_error_names_its_line(kernel):
    output = kernel.run("%%hotstep\nx = 1\nx = = 2")
    assert output.error["ename"] == "SyntaxError" and "line 3" in output.error["evalue"]
    assert not output.shown


def test_exit_ends_the_cell_and_not_the_kernel(kernel):
    output = kernel.run("%hotstep raise SystemExit(3)")
    assert output.error is None and "SystemExit(3)" in output.printed and output.shown


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--by nothing ran = 1", "there is no view 'nothing'"),
        ("--every 0 ran = 1", "--every takes a whole number"),
        ("-D nowhere/a.hotstep ran = 1", "create its folder"),
        ("-z ran = 1", "see `%hotstep?`"),
        ("-r", "there is nothing to run"),
    ],
)
def test_a_bad_option_is_one_line_and_runs_nothing(kernel, line, cause):
    (said,) = kernel.run(f"%hotstep {line}").printed.splitlines()
    assert cause in said
    assert kernel.value("'ran' in globals()") is False


def test_a_bad_sort_key_does_not_cost_the_run(kernel):
    output = kernel.run("%hotstep -s nothing pause()")
    assert "no column 'nothing'" in output.printed and len(output.shown) == 1


def test_profiles_and_tables_display_themselves(kernel):
    kernel.run("%hotstep -q -v profile net(torch.ones(3, 4))")
    for expression in ("profile", "profile.modules()"):
        (shown,) = kernel.run(expression).shown
        assert "<table>" in shown["text/html"]
        assert "Linear" in shown["text/html"] and "Linear" in shown["text/plain"]
    assert len(kernel.run("%%hotstep -r\npause()").shown) == 1
