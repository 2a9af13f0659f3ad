"""A wrapper as inductor writes one for a GPU, in a tree with exact times."""

import pickle

import pytest

from hotstep.model.run import Location, Module
from hotstep.record.spool.journal import Records
from hotstep.record.spool.records import CompiledGraph, Inlined, Traced
from hotstep.record.writer.compiled import placing
from hotstep.views import view
from tests.record.helpers import by
from tests.trees import tree

FILE = f"/cache/ab/c{'ab' * 25}a.py"
KERNEL = "triton_poi_fused_relu_sum_0"
WRAPPER = f"""\
{KERNEL} = async_compile.triton('{KERNEL}', '''
def {KERNEL}(in_ptr0, out_ptr0, xnumel, XBLOCK : tl.constexpr):
''', device_str='cuda')
def call(args):
    arg0_1, = args
    with torch.cuda._DeviceGuard(0):
        buf0 = empty_strided_cuda((4, ), (1, ), torch.float32)
        {KERNEL}.run(arg0_1, buf0, 4, stream=stream0)
    return (buf0, )
"""
GRAPH = """\
class <lambda>(torch.nn.Module):
    def forward(self, arg0_1: "f32[4, 8][8, 1]cuda:0"):
        # File: /old/net.py:70 in forward, code: x = self.act(x)
        relu: "f32[4, 8][8, 1]cuda:0" = torch.ops.aten.relu.default(arg0_1);  arg0_1 = None

        # File: /old/net.py:80 in forward, code: return x.sum(1).exp()
        sum_1: "f32[4][1]cuda:0" = torch.ops.aten.sum.dim_IntList(relu, [1]);  relu = None
        exp: "f32[4][1]cuda:0" = torch.ops.aten.exp.default(sum_1);  sum_1 = None
        return (exp,)
"""
ACT = '  File "net.py", line 7, in forward\n    x = self.act(x)\n'
REST = '  File "net.py", line 8, in forward\n    return x.sum(1).exp()\n'
COMPILED = CompiledGraph(
    FILE,
    WRAPPER,
    GRAPH,
    Location("Net.forward", "net.py", 6),
    "0/0",
    0,
    ("x",),
    1,
    (
        Traced("relu", ("x",), ACT, (("1", "L['self'].act"),)),
        Traced("sum", ("relu",), REST, ()),
        Traced("exp", ("sum",), REST, ()),
    ),
    (Inlined("L['self'].act", 1, 0, True),),
)


def placed(compiled=COMPILED, more=""):
    """The kernel hangs on the region, as a launch that no operator made does."""
    profile = tree(
        f"""
        main train.py:1
          module Net @3 calls=2
            op "Torch-Compiled Region: 0/0" calls=2
              runtime cuLaunchKernel calls=2 self=10
                kernel {KERNEL} calls=2 device=1701 bytes=0
              Net.forward net.py:6 calls=2
                call {FILE}:4 @6 calls=2 self=5
                  builtin empty_strided_cuda @7 calls=2 self=3
                  CachingAutotuner.run torch/_inductor/runtime/heuristics.py:1 @8 calls=2 self=170
                {more}
        """,
        modules=[Module("Net", "Net"), Module("Net.act", "ReLU", 0)],
    )
    return profile, placing.add_to(profile, Records([pickle.dumps(compiled)]), {0: 0, 1: 1})


def test_a_kernel_is_shared_by_elements_and_counted_once():
    before, after = placed()
    for column in ("self_ns", "device_ns"):
        assert getattr(after.nodes, column).sum() == getattr(before.nodes, column).sum()
    lines = by(view(after, "lines").rows, "line")
    assert (lines[7]["forward_ns"], lines[7]["device_ns"]) == (80, 800)  # 32 elements of 68
    assert (lines[8]["forward_ns"], lines[8]["device_ns"]) == (90 + 3, 901)
    act = by(view(after, "modules").rows, "path")["Net.act"]
    assert (act["calls"], act["forward_ns"], act["device_forward_ns"]) == (2, 80, 800)
    row = by(view(after, "ops").rows, "name")[KERNEL]
    assert (row["calls"], row["self_ns"], row["device_self_ns"]) == (2, 170, 1701)
    assert row["bytes"] == 2 * (32 + 4) * 4
    assert [(one["line"], one["module"]) for one in row["fuses"]] == [(8, "Net"), (7, "Net.act")]
    assert [(r["calls"], r["device_ns"]) for r in view(after, "kernels").rows] == [(2, 1701)]


def test_without_dynamos_graph_there_are_inductors_lines():
    after = placed(COMPILED._replace(traced=(), modules=()))[1]
    assert by(view(after, "lines").rows, "line")[70]["device_ns"] == 800
    assert by(view(after, "modules").rows, "path")["Net.act"]["forward_ns"] is None


@pytest.mark.parametrize(
    ("changed", "more", "words"),
    [
        ({"graph": ""}, "", "keeps no graph"),
        ({"source": "call = _wrap_func(inductor_entry)"}, "", "C++ wrapper"),
        ({}, "run /torch/_inductor/cudagraph_trees.py:1", "CUDA graph"),
    ],
)
def test_a_note_says_why_a_region_is_closed(changed, more, words):
    before, after = placed(COMPILED._replace(**changed), more)
    assert after.nodes.self_ns.sum() == before.nodes.self_ns.sum()
    assert [note for note in after.notes if words in note]
