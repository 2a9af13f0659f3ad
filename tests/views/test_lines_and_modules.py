from dataclasses import replace

import numpy as np
import pytest

from hotstep.model.run import Module
from hotstep.views import view
from hotstep.views.analysis.attribution import Attribution
from hotstep.views.analysis.grouping import NO_LAUNCH, NO_ORIGIN, by_line, by_module
from tests.trees import tree
from tests.views.picking import picked

TIMES = ("forward_ns", "backward_ns")
# Each time is a power of two, so that a sum names its parts.
TRAINING = tree(
    """
    main app.py:1 self=1
      module Net @2 calls=2
        call torch/nn/modules/module.py:1 @2 self=2
          Net.forward app.py:10 @7 self=4
            module Net.blocks.0 @11 calls=2 class=Linear
              Linear.forward torch/nn/modules/linear.py:1 @11 self=8
                op aten::linear @3 self=16 calls=2 saved_bytes=100
                  op aten::addmm self=32 id=addmm calls=2
            op aten::relu @12 self=64 id=relu calls=2
            gc gc @12 self=128
      op aten::sum @3 self=256 id=loss
      Tensor.backward torch/_tensor.py:1 @4 self=512 phase=backward
        backward SumBackward0 @9 origin=loss self=1024
        backward ReluBackward0 @9 origin=relu self=2048
        backward AddmmBackward0 @9 origin=addmm self=4096
          op aten::mm self=8192
        backward Mystery @9 self=16384
    """,
    steps=4,
    recorded_steps=2,
    samples=8,
    recorded_samples=4,
    sources={"app.py": {11: "        x = block(x)"}},
)


def test_backward_goes_to_the_forward_line_and_not_to_the_backward_call():
    assert picked(TRAINING, "lines", "line", "ops", *TIMES) == {
        None: (0, 0, 16384),
        11: (2, 56, 12288),
        12: (2, 64, 2048),
        3: (1, 256, 1024),
        4: (0, 512, 0),
        2: (0, 2, 0),
    }
    table = view(TRAINING, "lines")
    assert table.rows[0]["function"] == NO_ORIGIN
    assert (table.rows[1]["source"], table.rows[1]["saved_bytes"]) == ("x = block(x)", 100)
    assert "5 ns in your functions themselves, 128 ns of garbage collection" in table.notes[0]


def test_modules_include_submodules_and_a_container_is_their_sum():
    assert picked(TRAINING, "modules", "path", "calls", *TIMES, "saved_bytes") == {
        "Net": (2, 126, 14336, 100),
        "Net.blocks": (0, 56, 12288, 100),
        "Net.blocks.0": (2, 56, 12288, 100),
        NO_ORIGIN: (None, 0, 16384, 0),
    }


def test_times_per_sample_are_of_the_recorded_samples():
    row = view(TRAINING, "modules").rows[2]
    assert (row["forward_ns_per_sample"], row["backward_ns_per_sample"]) == (14, 3072)
    assert row["flops"] is row["device_forward_ns"] is row["parameters"] is None
    unknown = replace(TRAINING, run=replace(TRAINING.run, recorded_samples=None))
    assert view(unknown, "modules").rows[2]["forward_ns_per_sample"] is None
    assert any("2 of 4 steps were recorded" in note for note in view(TRAINING, "ops").notes)


def test_groupings_add_up_any_measure():
    attribution, ones = Attribution(TRAINING), np.ones(len(TRAINING.nodes))
    modules, lines = by_module(attribution), by_line(attribution)
    paths = [label["path"] for label in modules.labels]
    own = dict(zip(paths, modules.sum(TRAINING.nodes.self_ns), strict=True))
    assert own == {NO_ORIGIN: 16384, "Net": 70 + 2048, "Net.blocks.0": 56 + 12288}
    assert lines.sum(ones)[[label["line"] for label in lines.labels].index(11)] == 5


def test_a_custom_function_stays_on_its_line_except_for_modules():
    profile = tree("""
        main app.py:1
          op Custom @2 self=1 id=custom
            Custom.forward app.py:10 @2 self=2
              builtin sleep @11 self=4
              op aten::clone @12 self=8
              module Linear @13
                Linear.forward torch/nn/modules/linear.py:1 @13 self=16
          backward CustomBackward @3 origin=custom self=32
            Custom.backward app.py:20 @3 self=64
              builtin sleep @21 self=128
    """)
    assert picked(profile, "lines", "line", "ops", *TIMES) == {2: (1, 15, 224), 13: (0, 16, 0)}


def test_double_backward_is_followed_to_a_forward_line():
    profile = tree("""
        main app.py:1
          module Net @2
            Net.forward app.py:10 @2
              op aten::pow @11 self=1 id=pow
          backward PowBackward0 @3 origin=pow self=2
            op aten::mul self=4 id=mul
          backward MulBackward0 @4 origin=mul self=8
            op aten::div self=16 id=div
          backward DivBackward0 @5 origin=div self=32
    """)
    assert picked(profile, "lines", "line", *TIMES) == {11: (1, 62)}
    assert picked(profile, "modules", "path", *TIMES) == {"Net": (1, 62)}


def test_origins_that_go_in_a_circle_are_no_origin():
    profile = tree("main app.py:1\n backward A @1 self=3\n  op b self=4")
    profile.nodes.origin[3] = 4
    assert picked(profile, "lines", "function", "backward_ns") == {NO_ORIGIN: 7}


def test_a_reentrant_checkpoint_counts_each_pass_once():
    profile = tree("""
        main app.py:1
          module Net @2
            Net.forward app.py:10 @2
              op CheckpointFunction @11 self=1 id=checkpoint
                module Net.block @11
                  Block.forward app.py:20 @11
                    op aten::mm @21 self=2
          backward CheckpointFunctionBackward @3 origin=checkpoint self=4
            module Net.block @3
              Block.forward app.py:20 @3
                op aten::mm @21 self=8 id=again
            builtin run_backward @3 self=16
              backward MmBackward0 @3 origin=again self=32
    """)
    assert picked(profile, "modules", "path", "calls", *TIMES, "recompute_ns") == {
        "Net": (1, 3, 52, 8),
        "Net.block": (1, 2, 32, 8),
    }
    assert picked(profile, "lines", "line", *TIMES) == {21: (2, 40), 11: (1, 20)}


def test_a_recomputed_library_module_is_not_on_the_backward_line():
    profile = tree("""
        main app.py:1
          module Linear @2
            op aten::mm @2 self=1 id=mm
          backward MmBackward0 @3 origin=mm self=2
            module Linear @3
              op aten::mm @3 self=4
    """)
    assert picked(profile, "lines", "line", *TIMES) == {2: (1, 6)}
    assert picked(profile, "modules", "path", *TIMES, "recompute_ns") == {"Linear": (1, 2, 4)}


def test_a_shared_module_is_charged_to_whoever_calls_it():
    modules = [
        Module("Net", "Net"),
        Module("Net.encoder", "Encoder", 0),
        Module("Net.encoder.parts", "ModuleDict", 1),
        Module("Net.encoder.parts.embed", "Embedding", 2, shared=True),
        Module("Net.decoder", "Decoder", 0),
    ]
    text = """
        module Net
          module Net.encoder
            module Net.encoder.parts.embed
              op aten::embedding self=1
          module Net.decoder
            module Net.encoder.parts.embed
              op aten::embedding self=2 id=second
        backward EmbeddingBackward0 origin=second self=4
    """
    assert list(picked(tree(text, modules=modules), "modules", "path", *TIMES).values()) == [
        (3, 4),
        (1, 0),
        (3, 4),
        (3, 4),
        (2, 4),
    ]


def test_an_owner_has_a_submodule_that_others_call_and_a_caller_what_it_does_not_own():
    profile = tree("""
        module Net
          op a self=1
          module Net
            module Loss
              op b self=2
        module Net.head
          op c self=4
    """)
    assert picked(profile, "modules", "path", "forward_ns") == {"Net": 7, "Net.head": 4, "Loss": 2}


def test_a_module_that_runs_the_optimizer_does_not_call_that_forward():
    profile = tree("""
        module Lit
          optimizer_step app.py:1 self=1
            Adam.step torch/optim/adam.py:1 @2 self=2 phase=optimizer
              module Lit phase=forward
                op aten::mm self=4 id=mm
              builtin run_backward self=8 phase=backward
                backward MmBackward0 origin=mm self=16
    """)
    assert picked(profile, "modules", "path", *TIMES, "recompute_ns") == {"Lit": (5, 16, 0)}


def test_device_time_follows_origins_across_threads():
    profile = tree("""
        main app.py:1
          module Net @2
            op aten::mm @2 id=mm
              kernel gemm device=10
        thread autograd
          backward MmBackward0 origin=mm
            kernel gemm device=20
          group "no launch"
            kernel stray device=40
    """)
    assert picked(profile, "modules", "path", "device_forward_ns", "device_backward_ns") == {
        "Net": (10, 20),
        NO_LAUNCH: (40, 0),
    }
    assert picked(profile, "lines", "function", "device_ns") == {NO_LAUNCH: 40, "main": 30}


def test_a_module_in_a_worker_is_listed_under_that_process():
    profile = tree("""
        module Net
          op a self=1
        process worker
          thread MainThread
            module Resize
              op b self=2
    """)
    assert picked(profile, "modules", "path", "process", "forward_ns") == {
        "Net": (None, 1),
        "Resize": ("worker", 2),
    }


@pytest.mark.parametrize(("own", "line"), [(None, 21), ("/home/me/project", 2), ("project", 2)])
def test_own_narrows_lines_to_the_users_tree(own, line):
    profile = tree("""
        main /home/me/project/train.py:1
          run /env/site-packages/transformers/trainer.py:20 @2
            op aten::mm @21 self=5
    """)
    assert picked(profile, "lines", "line", "forward_ns", own=own) == {line: 5}


def test_without_executing_lines_time_is_on_the_def_line_and_a_note_says_so():
    table = view(tree("forward model.py:10\n op aten::mm self=5"), "lines")
    assert [(row["line"], row["forward_ns"]) for row in table.rows] == [(10, 5)]
    assert "def" in table.notes[0]


def test_raw_puts_the_overhead_back():
    profile = tree("main app.py:1\n op aten::mm @2 self=5 overhead=3")
    assert picked(profile, "lines", "line", "forward_ns", raw=True) == {2: 8}


def test_waiting_for_the_autograd_thread_is_not_on_the_backward_line():
    profile = tree("""
        main app.py:1
          op aten::mm @2 self=1 id=mm
          builtin "<method 'run_backward' of 'torch._C._EngineBase' objects>" @3 self=21
        thread autograd
          backward MmBackward0 origin=mm self=20
    """)
    assert picked(profile, "lines", "line", *TIMES) == {2: (1, 20)}
    assert "21 ns waiting for backward" in view(profile, "lines").notes[0]


def test_a_sleeping_side_thread_does_not_lead():
    profile = tree("""
        main app.py:1
          op aten::mm @2 self=1
        thread monitor
          run tqdm/_monitor.py:50
            builtin acquire @60 self=1000
    """)
    assert list(picked(profile, "lines", "line", "forward_ns").items()) == [(2, 1), (60, 1000)]
    assert [row["line"] for row in view(profile, "summary").sections[0].rows] == [2]


def test_a_large_model_keeps_its_top_levels_and_slowest_layers_on_the_screen():
    layers = "".join(f"  module Net.h.{i} class=B{i}\n    op a self={i}\n" for i in range(100))
    table = view(tree(f"module Net\n{layers}"), "modules")
    shown = [(row["_indent"], row["path"]) for row in table.screen.rows]
    assert len(table.rows) == 102
    assert shown == [(0, "Net"), (1, "h (Module)"), *((2, f"{i} (B{i})") for i in range(42, 100))]
    assert "--limit 102 lists every module" in table.screen.notes[0]


def test_arithmetic_is_of_both_passes_and_its_rate_is_over_their_time():
    profile = tree("""
        main app.py:1
          module Net.head @2
            op aten::mm @2 self=1000 flops=2000 saved_bytes=4096 id=mm
          backward MmBackward0 @3 origin=mm
            op aten::mm self=2000 flops=4000
    """)
    expected = (6000, 2 * 10**9, 4096)
    columns = ("flops", "flops_per_s", "saved_bytes")
    assert picked(profile, "modules", "path", *columns) == {"Net": expected, "Net.head": expected}
    assert picked(profile, "lines", "line", *columns) == {2: expected}
    assert picked(profile, "ops", "name", *columns)["aten::mm"] == expected
