from collections import Counter

import pytest

from hotstep import formats, views
from tests.formats import samples
from tests.formats.reading import read, refusal, rows

TIMES = "calls", "self_ns", "total_ns", "device_self_ns", "device_total_ns"


def table(*lines):
    return read("\n".join([*lines, "Self CPU time total: 0.000us"]))


@pytest.fixture(scope="module")
def profiler():
    torch = pytest.importorskip("torch")
    model = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.ReLU())
    options = ("with_stack", "record_shapes", "with_flops", "profile_memory")
    verbose = torch._C._profiler._ExperimentalConfig(verbose=True)
    with torch.profiler.profile(**dict.fromkeys(options, True), experimental_config=verbose) as p:
        model(torch.ones(2, 4)).sum().backward()
    return p


@pytest.mark.parametrize("shapes", [False, True])
@pytest.mark.parametrize("frames", [0, 5])
def test_a_table_gives_what_torch_printed_it_from(profiler, shapes, frames):
    averages = profiler.key_averages(group_by_input_shape=shapes, group_by_stack_n=frames)
    profile = read(averages.table(row_limit=-1, max_name_column_width=300, header="A heading"))
    calls, own_us = Counter(), Counter()
    for event in averages:
        calls[event.key] += event.count
        own_us[event.key] += max(event.self_cpu_time_total, 0)
    found = rows(profile, "ops", "calls", "self_ns", "flops")
    assert {name: row[0] for name, row in found.items()} == calls
    for name, microseconds in own_us.items():
        assert found[name][1] == pytest.approx(microseconds * 1e3, rel=1e-3, abs=10)
    assert (found["aten::addmm"][2], profile.run.title) == (48, "A heading")
    if frames:
        (stack,) = rows(profile, "ops", "stack", stack=1)["aten::addmm"]
        assert stack[0]["file"].endswith("linear.py") and stack[0]["function"] == "forward"


def test_exported_stacks_keep_their_total_and_their_direction(profiler, tmp_path):
    profiler.export_stacks(str(tmp_path / "stacks"))
    (profile,) = formats.read(tmp_path / "stacks")
    lines = (tmp_path / "stacks").read_text().splitlines()
    assert profile.nodes.self_ns.sum() == 1000 * sum(int(line.split()[-1]) for line in lines)
    related = views.view(profile, "tree", focus="<built-in function linear>").rows
    assert [row["name"] for row in related if row["relation"] == "caller"] == ["forward"]


def test_device_time_is_counted_once():
    profile = read(samples.OPERATOR_TABLE)
    assert rows(profile, "ops", *TIMES) == {
        "aten::addmm": (12, 1_500_000, 1_500_000, 3_000_000, 3_000_000),
        "my step 1": (1, 500_000, 2_000_000, 0, 3_000_000),
    }
    assert rows(profile, "kernels", "calls", "device_ns") == {"void gemm<float, 4>": (12, 3e6)}
    assert profile.run.totals == {"self_ns": 2_000_000, "device_ns": 3_000_000}


def test_the_devices_copy_of_a_label_is_no_kernel():
    profile = read(samples.OPERATOR_TABLE.replace("void gemm<float, 4>", "my step 1"))
    assert rows(profile, "ops", *TIMES)["my step 1"] == (1, 500_000, 2_000_000, 0, 3_000_000)
    assert "labelled range" in profile.notes[0]


def test_shapes_flops_and_stacks():
    found = rows(
        read(samples.TABLE_WITH_STACKS), "ops", "shapes", "flops", "stack", stack=5, shapes=True
    )
    shapes, flops, stack = found["aten::mm"]
    assert (shapes, flops, found["aten::t"][1]) == ([[8, 4], [4, 2]], 1_500_000, None)
    assert [tuple(f.values()) for f in stack] == [
        ("net.py", 7, "forward"),
        ("train.py", 3, "<module>"),
    ]


def test_a_stack_that_is_printed_outermost_first():
    profile = table("Name Self CPU Source Location", "aten::t 1us a.py(1): <module>", "b.py(2): f")
    (stack,) = rows(profile, "ops", "stack", stack=5)["aten::t"]
    assert [frame["function"] for frame in stack] == ["f", "<module>"]


def test_columns_that_are_absent_or_empty_are_not_zero():
    profile = table(
        "Name Self CPU % Self CPU CPU total Self XPU CPU Mem Self CPU Mem",
        "aten::mm NaN 1.500s -- 2.000us -1.50 Kb 0 b",
        "aten::t 0 -3.000us 4.000us 0.000us 3.00 GB 20 B",
    )
    assert rows(profile, "ops", *TIMES) == {
        "aten::mm": (None, 1_500_000_000, None, 2000, None),
        "aten::t": (None, 0, 4000, 0, None),
    }
    assert "below zero" in profile.notes[0]


def test_a_column_with_an_unknown_heading_is_named_and_passed_over():
    profile = table("Name Self CPU Energy used CPU total # of Calls", "mul 2us 1.5 J 4us 2")
    assert rows(profile, "ops", *TIMES) == {"mul": (2, 2000, 4000, None, None)}
    assert profile.notes == ["Columns with unknown headings were not read: Energy used."]


def test_the_columns_of_2018():
    profile = table("Name CPU time CUDA time Calls CPU total CUDA total", "mul 2us 3us 2 4us 6us")
    assert rows(profile, "ops", *TIMES) == {"mul": (2, None, 4000, None, 6000)}


def test_repeated_names_add_up_and_cut_shapes_keep_what_is_whole():
    profile = table("Name Self CPU Input Shapes", "cat 1us [[2, 3], [4, 1", "cat 2us [[2, 3], [")
    assert rows(profile, "ops", "shapes", "self_ns", shapes=True) == {"cat": ([[2, 3]], 3000)}
    assert len(profile.notes) == 2


@pytest.mark.parametrize("kept", ["0.00%   0.000us", "250.000us          1"])
def test_a_cut_table_keeps_its_whole_rows(kept):
    text = samples.OPERATOR_TABLE
    profile = read(text[: text.rindex(kept) + len(kept)])
    assert profile.nodes.calls.sum() == 13
    assert "dropped" in profile.notes[0]


def test_a_damaged_row_is_refused_with_its_line():
    assert "line 5: a row" in refusal(samples.OPERATOR_TABLE.replace("500.000us", "500.000"))


def test_the_share_of_a_partial_table_is_that_of_the_times_shown():
    profile = read(
        "Name Self CPU CPU total\nepoch -4500000.000us 8.000s\naten::copy_ 4.700s 4.700s\n"
        "Self CPU time total: 10.000s"
    )
    assert "its rows hold 47% of the self CPU time" in profile.notes[-1]


def with_row(name, footer="100ms"):
    return read(
        f"Name Self CPU CPU total Self CUDA CUDA total\n{name} 600ms 600ms 500ms 500ms\n"
        "aten::mm 20ms 20ms 100ms 600ms\ngemm_kernel 0us 0us 100ms 100ms\n"
        f"Self CPU time total: 620ms\nSelf CUDA time total: {footer}"
    )


@pytest.mark.parametrize("name", ["Unrecognized", "Command Buffer Full", "cudaLaunchKernel"])
def test_a_row_that_launches_nothing_has_no_device_time(name):
    profile = with_row(name)
    assert rows(profile, "ops", "self_ns", "device_self_ns", "device_total_ns") == {
        name: (600e6, 0, 0),
        "aten::mm": (20e6, 100e6, None),
    }
    assert "Left out 500 ms of device time" in profile.notes[0]


def test_other_rows_that_exceed_the_footer_are_kept_and_noted():
    assert "add up to 600 ms of device time, and so exceed" in with_row("my label").notes[0]
    assert "kernels add up to 100 ms" in with_row("Unrecognized", "50ms").notes[2]
    assert rows(with_row("Resource", "600ms"), "ops", "device_self_ns")["Resource"] == (500e6,)
