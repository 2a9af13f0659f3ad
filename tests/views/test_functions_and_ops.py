import cProfile
import pstats

import pytest

import hotstep
from hotstep.errors import HotstepError
from hotstep.views import view
from tests.trees import tree
from tests.views.picking import picked

PROGRAM = tree(
    """
    main app.py:1 self=1
      work app.py:10 @3 self=2 calls=4
        op aten::mul @11 self=4 calls=8 id=mul
          op aten::empty self=8 calls=8
        label region @12 self=16 calls=4
          op Custom @13 self=32 calls=4
            Custom.forward app.py:20 @13 self=64 calls=4
              op aten::empty @21 self=128 calls=4
        gc gc @14 self=256
      builtin run_backward @4 self=512
        backward MulBackward0 origin=mul self=1024
          op aten::mul self=2048
    """
)


def test_a_function_has_its_operators_and_labels_but_not_collections():
    assert picked(PROGRAM, "functions", "name", "calls", "self_ns", "op_ns", "total_ns") == {
        "run_backward": (1, 3584, 3072, 3584),
        "gc": (1, 256, 0, 256),
        "Custom.forward": (4, 192, 128, 192),
        "work": (4, 62, 44, 510),
        "main": (1, 1, 0, 4095),
    }


def test_recursion_counts_once_and_per_call_times_divide_as_cprofile_does():
    profile = tree("""
        f a.py:1 self=10 calls=2
          f a.py:1 @2 self=50 calls=4
    """)
    (row,) = view(profile, "functions").rows
    assert (row["calls"], row["primitive_calls"], row["total_ns"]) == (6, 2, 60)
    assert (row["self_per_call_ns"], row["total_per_call_ns"]) == (10, 30)
    assert " 6/2 " in str(hotstep.Profile(profile).functions())


@pytest.mark.parametrize(
    ("sort", "first"),
    [
        ("tottime", "run_backward"),
        ("cumulative", "main"),
        ("total", "main"),
        ("ncalls", "Custom.forward"),
        ("name", "Custom.forward"),
        ("filename", "main"),
        ("line", "main"),
    ],
)
def test_sort_orders(sort, first):
    assert view(PROGRAM, "functions", sort=sort).rows[0]["name"] == first


def test_filter_and_limit_say_what_they_left_out():
    table = view(PROGRAM, "ops", filter="ATEN::", limit=1)
    assert [row["name"] for row in table.rows] == ["aten::mul"]
    assert table.notes == ["2 of 5 rows contain 'ATEN::'.", "The limit leaves out 1 of 2 rows."]


def test_an_unknown_column_names_the_known_ones():
    with pytest.raises(HotstepError, match=r"no column 'speed'.*self_ns"):
        view(PROGRAM, "functions", sort="speed")


def test_self_time_leaves_out_nested_operators_even_through_python():
    assert picked(PROGRAM, "ops", "name", "calls", "self_ns", "total_ns") == {
        "aten::mul": (9, 2052, 2060),
        "autograd::engine::evaluate_function: MulBackward0": (1, 1024, 3072),
        "aten::empty": (12, 136, 136),
        "Custom": (4, 96, 224),
        "region": (4, 16, 240),
    }
    row = view(PROGRAM, "ops").rows[0]
    assert (row["self_percent"], row["mean_ns"]) == (round(205200 / 3324, 3), 229)
    assert row["device_self_ns"] is row["device_total_ns"] is None


def stacks_of(profile, name, **options):
    return [
        (row["self_ns"], [(frame["function"], frame["line"]) for frame in row["stack"]])
        for row in view(profile, "ops", **options).rows
        if row["name"] == name
    ]


def test_backward_has_the_stack_of_its_forward_operator():
    assert stacks_of(PROGRAM, "aten::mul", stack=5) == [(2052, [("work", 11), ("main", 3)])]
    assert stacks_of(PROGRAM, "aten::empty", stack=2) == [
        (128, [("Custom.forward", 21), ("work", 13)]),
        (8, [("work", 11), ("main", 3)]),
    ]


def test_stacks_show_scripted_functions_and_own_narrows_them():
    profile = tree("""
        main app.py:1
          call torch/jit/_script.py:5 @2
            op scripted @6
              script inner app.py:30 @6
                op aten::relu @32 self=7
    """)
    assert stacks_of(profile, "aten::relu", stack=5) == [
        (7, [("inner", 32), ("call", 6), ("main", 2)])
    ]
    assert stacks_of(profile, "aten::relu", stack=5, own="app.py") == [
        (7, [("inner", 32), ("main", 2)])
    ]


def test_an_operator_inside_its_namesake_counts_once_in_each_row():
    profile = tree("""
        op aten::sum self=1 shapes=[[4]]
          op aten::sum self=2 shapes=[[4],[]]
            op aten::sum self=4 shapes=[[4],[]]
    """)
    assert picked(profile, "ops", "name", "calls", "total_ns") == {"aten::sum": (3, 7)}
    rows = view(profile, "ops", shapes=True).rows
    assert [(row["shapes"], row["total_ns"]) for row in rows] == [([[4], []], 6), ([[4]], 7)]


DEVICE = tree(
    """
    op aten::linear self=1
      op aten::addmm self=2 flops=6000
        runtime cudaLaunchKernel self=4
          kernel gemm device=100 calls=2
        memset Memset device=20
    group "no launch"
      kernel gemm device=400
    """
)


def test_device_time_goes_to_the_operator_and_not_to_the_launch():
    assert picked(DEVICE, "ops", "name", "self_ns", "device_self_ns", "device_total_ns") == {
        "no launch": (0, 400, 400),
        "aten::addmm": (2, 120, 120),
        "cudaLaunchKernel": (4, 0, 100),
        "aten::linear": (1, 0, 120),
    }
    assert picked(DEVICE, "ops", "name", "flops_per_s")["aten::addmm"] == 50 * 10**9
    assert picked(DEVICE, "kernels", "name", "kind", "calls", "device_ns") == {
        "gemm": ("kernel", 3, 500),
        "Memset": ("memset", 1, 20),
    }


def test_a_printed_table_does_not_count_a_kernel_beside_its_operator():
    profile = tree(
        """
        op aten::mm self=5 cumulative=9 device=70 device_cumulative_ns=70
        group activities
          kernel gemm device=70 device_cumulative_ns=70
        """,
        flat=True,
        collector="torch.profiler table",
        totals={"self_ns": 20},
    )
    assert picked(profile, "ops", "name", "total_ns", "device_self_ns", "self_percent") == {
        "aten::mm": (9, 70, 25.0)
    }
    assert picked(profile, "kernels", "name", "device_ns") == {"gemm": 70}


def test_workers_have_rows_of_their_own():
    profile = tree("""
        op aten::add self=10
        process "DataLoader worker"
          thread MainThread
            op aten::add self=30
    """)
    assert picked(profile, "ops", "process", "self_ns", "self_percent") == {
        "DataLoader worker": (30, 100),
        None: (10, 100),
    }


def test_samples_stand_in_for_times():
    profile = tree(
        """
        a a.py:1 stack_samples=1
          b a.py:5 stack_samples=2
            a a.py:1 stack_samples=4
        """,
        collector="folded stacks",
        sampled=True,
    )
    assert picked(profile, "functions", "name", "calls", "self_samples", "total_samples") == {
        "a": (None, 5, 7),
        "b": (None, 2, 6),
    }


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def run_fib():
    return fib(10) + len("")


def test_a_cprofile_dump_gives_what_pstats_gives(tmp_path):
    with cProfile.Profile() as profiler:
        run_fib()
    profiler.dump_stats(tmp_path / "fib.prof")
    profile = hotstep.load(tmp_path / "fib.prof")
    rows = {row["name"]: row for row in profile.functions().rows}
    for (_, _, name), (primitive, calls, own, total, _) in pstats.Stats(profiler).stats.items():
        row = rows[name]
        assert (row["calls"], row["primitive_calls"], row["op_ns"]) == (calls, primitive, None)
        assert (row["self_ns"], row["total_ns"]) == pytest.approx((own * 1e9, total * 1e9), abs=2)
    focus = [(row["relation"], row["name"], row["calls"]) for row in profile.tree(focus="fib").rows]
    assert focus == [
        ("caller", "run_fib", 1),
        ("caller", "fib", 176),
        ("focus", "fib", 177),
        ("callee", "fib", 176),
    ]
