"""Inductor's calls land on their lines and modules. Tests share graphs, which are slow to make."""

import functools
import importlib.util
import inspect
import shutil
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.output_code import CompiledFxGraph
from torch._inductor.utils import run_and_get_code

import hotstep
from tests.record.helpers import by, line_with, python, record, write
from tests.record.planting import spend
from tests.shared_files import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="inductor needs a C++ compiler")
HAS_MAP = "inductor_post_grad_graph_str" in CompiledFxGraph.__annotations__
needs_map = pytest.mark.skipif(not HAS_MAP, reason="this torch keeps no graph with its code")
ROWS, WIDTH, STEPS = 16, 8, 3


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.up, self.act = nn.Linear(WIDTH, hidden, bias=False), nn.ReLU()
        self.down = nn.Parameter(torch.ones(hidden, WIDTH) / hidden)

    def forward(self, x):
        hidden = self.up(x)  # up
        hidden = self.act(hidden)  # act
        hidden = hidden * 3  # scale
        return hidden @ self.down  # down


class Net(nn.Module):
    def __init__(self, large=16 * WIDTH):
        super().__init__()
        self.small, self.rest = Block(WIDTH), nn.ModuleList([Block(large)])

    def forward(self, x):
        x = x + self.small(x)  # inductor merges these sums into the products
        for block in self.rest[:1]:
            x = x + block(x)
        return x


def train(model, forward, sizes=(ROWS,) * STEPS):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    for size in sizes:
        forward(torch.ones(size, WIDTH, requires_grad=True)).sum().backward()
        optimizer.step()


def recorded(model, forward=None):
    forward = torch.compile(model) if forward is None else forward
    return record(lambda: train(model, forward))


def flops(profile):
    """Of products alone, so they show where each went without a clock."""
    modules = {row["path"]: row["flops"] for row in profile.modules().rows}
    lines = {row["source"]: row["flops"] for row in profile.lines().rows if row["flops"]}
    return modules, lines


@functools.cache
def eager_and_compiled():
    model = Net()
    return recorded(model, model), recorded(Net())


@needs_map
def test_each_product_lands_on_its_own_instance_and_line_afresh_and_from_the_cache():
    expected = flops(eager_and_compiled()[0])
    assert expected[0]["Net.rest.0"] == 16 * expected[0]["Net.small"] > 0
    for is_cached in (False, True):
        torch._dynamo.reset()
        counters.clear()
        with torch._inductor.config.patch(fx_graph_cache=is_cached):
            profile = recorded(Net())
        assert flops(profile) == expected
        assert bool(counters["inductor"]["fxgraph_cache_hit"]) == is_cached
        assert not [note for note in profile.modules().notes if "one call" in note]


def test_generated_code_and_results_are_the_same_as_without_hotstep():
    def compiled(options):
        torch._dynamo.reset()
        torch.manual_seed(0)
        model = Net()
        program = functools.partial(train, model, torch.compile(model))
        with torch._inductor.config.patch(fx_graph_cache=False):
            _, code = run_and_get_code(program if options is None else lambda: record(program))
        bodies = [text[text.index("import") :] for text in code]  # the first line numbers graphs
        return bodies, [parameter.tolist() for parameter in model.parameters()]

    expected = compiled(None)
    assert len(expected[0]) == 2
    assert compiled({}) == expected


@needs_map
def test_a_recording_that_starts_after_the_compilation_has_the_same_map():
    model = Net()
    forward = torch.compile(model)
    train(model, forward)
    assert flops(recorded(model, forward)) == flops(eager_and_compiled()[0])


@needs_map
def test_a_cache_that_was_filled_by_another_file_gives_this_ones_lines(tmp_path):
    eager_and_compiled()
    source = inspect.getsource(Block).replace("# ", "# new ") + inspect.getsource(Net)
    path = write(tmp_path, "moved.py", f"import torch\nfrom torch import nn\nWIDTH = 8\n{source}")
    sys.modules["moved"] = moved = importlib.util.module_from_spec(
        importlib.util.spec_from_file_location("moved", path)
    )
    moved.__spec__.loader.exec_module(moved)
    counters.clear()
    profile = recorded(moved.Net())
    assert counters["inductor"]["fxgraph_cache_hit"] == 2
    modules, lines = flops(eager_and_compiled()[0])
    assert flops(profile) == (modules, {k.replace("# ", "# new "): v for k, v in lines.items()})
    assert line_with(profile, "# new up")["file"] == str(path)


@needs_map
def test_a_fused_kernel_lists_its_places_and_is_counted_once():
    profile = eager_and_compiled()[1]
    row = max(
        (row for row in profile.ops().rows if row["name"].startswith("cpp_fused_mul_relu")),
        key=lambda row: row["bytes"],
    )
    assert row["calls"] == STEPS
    # The activation has two of its three operators: it also makes the mask for backward.
    assert [(one["module"], one["line"], round(one["percent"])) for one in row["fuses"]] == [
        ("Net.rest.0.act", line_with(profile, "# act")["line"], 67),
        ("Net.rest.0", line_with(profile, "# scale")["line"], 33),
    ]
    assert row["dtype"] == "float32"
    assert row["bytes"] >= STEPS * 2 * ROWS * 16 * WIDTH * 4  # it reads and writes the activations
    assert "Net.rest.0.act" in str(profile.ops(filter="cpp_fused"))
    assert by(profile.modules().rows, "path")["Net.rest.0.act"]["calls"] == STEPS


@needs_map
@pytest.mark.parametrize("view", ["modules", "lines"])
def test_an_eager_run_pairs_with_a_compiled_one(view):
    rows = hotstep.diff(*eager_and_compiled(), by=view).rows
    if view == "lines":
        first = inspect.getsourcelines(Block.forward)[1]
        rows = [row for row in rows if row["file"] == __file__ and 0 < row["line"] - first < 5]
    else:
        rows = [row for row in rows if row["class"] not in ("ModuleList", None)]
    assert len(rows) == (4 if view == "lines" else 7)
    assert all(row["before_ns"] and row["after_ns"] for row in rows)


@needs_map
def test_blocks_that_share_one_graph_stay_apart():
    model = Net(WIDTH)
    expected = flops(recorded(model, model))
    model.small.compile(), model.rest[0].compile()
    profile = recorded(model, model)
    assert len(profile.data.compilations) == 1
    assert flops(profile) == expected


@needs_map
def test_a_function_that_is_given_any_of_several_modules_names_none_of_them():
    model = Net(WIDTH)
    apply = torch.compile(lambda block, x: block(x))
    profile = recorded(model, lambda x: apply(model.rest[0], apply(model.small, x)))
    assert not any(flops(profile)[0].values())
    assert line_with(profile, "# up")["flops"] == line_with(profile, "# down")["flops"] > 0
    assert any("may run for any" in note for note in profile.modules().notes)


@needs_map
def test_graph_breaks_and_a_compiled_function_around_the_model():
    model = Net(WIDTH)

    def forward(x):
        x = model.small(x)
        torch._dynamo.graph_break()
        return model.rest[0](x)

    assert flops(recorded(model, torch.compile(forward))) == flops(recorded(model, forward))


class Chain(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleDict({name: Block(WIDTH) for name in "abcd"})

    def forward(self, x, names="abcd"):
        for name in names:
            x = self.blocks[name](x)
        return x


@needs_map
def test_recompilations_with_the_same_code_keep_their_own_modules():
    model = Chain()

    def run(forward):
        return flops(recorded(model, lambda x: forward(forward(forward(x, "a"), "c"), "c")))

    assert run(torch.compile(model)) == run(model)


def check_the_pieces_of_ddp(store):
    torch.set_num_threads(1)
    bucket = torch.distributed._DEFAULT_FIRST_BUCKET_BYTES = 2 * WIDTH * WIDTH * 4  # one block
    model = Chain()
    expected = flops(recorded(model, model))
    torch.distributed.init_process_group("gloo", f"file://{store}", world_size=1, rank=0)
    parallel = nn.parallel.DistributedDataParallel(model, bucket_cap_mb=bucket / 2**20)
    profile = recorded(model, torch.compile(parallel))
    torch.distributed.destroy_process_group()
    assert by(profile.ops().rows, "name")["CompiledFunction"]["calls"] > 2 * STEPS
    assert flops(profile) == expected


@needs_map
def test_the_pieces_that_ddp_splits_a_graph_into_keep_their_own_modules(tmp_path, monkeypatch):
    """In its own process: a later test's forked worker would hang collecting gloo's garbage."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    code = (
        "import sys, tests.record.test_inside_compile as t; t.check_the_pieces_of_ddp(sys.argv[1])"
    )
    done = python(ROOT, "-c", code, tmp_path / "store")
    assert done.returncode == 0, done.stderr


@needs_map
def test_dynamic_shapes():
    model, sizes = Block(WIDTH), (5, 5, 5)
    compiled = torch.compile(model, dynamic=True)
    eager, found = (record(lambda f=f: train(model, f, sizes)) for f in (model, compiled))
    assert flops(found) == flops(eager)
    assert by(found.modules().rows, "path")["Block.act"]["backward_ns"] > 0
    kernels = [row for row in found.ops().rows if row["name"].startswith("cpp_fused")]
    assert kernels
    assert {row["bytes"] for row in kernels} == {None}


@pytest.mark.skipif(HAS_MAP, reason="this torch keeps a graph with its code")
def test_without_a_map_kernels_have_rows_and_a_note_says_why():
    profile = eager_and_compiled()[1]
    assert [row for row in profile.ops().rows if row["name"].startswith("cpp_fused")]
    assert any("keeps no graph" in note for note in profile.modules().notes)


def test_another_backend_stays_one_call_and_a_note_says_why():
    model = Net()
    profile = recorded(model, torch.compile(model, backend="eager"))
    assert by(profile.modules().rows, "path")["Net.small"]["forward_ns"] is None
    assert any("another backend" in note for note in profile.modules().notes)


@torch.compiler.disable
def slow(x, ns):
    spend(ns)
    return x


def in_a_loop(x):
    for _ in range(2):
        x = x + 1
        if x.sum() < 0:  # the branch
            x = -x
        x = slow(x, 1_000_000)
    return x


def broken(x):
    x = slow(x.sin(), 100)  # the cheap break
    x = slow(x.cos(), 9_000_000)  # the expensive break
    return in_a_loop(x.tan())


@pytest.mark.usefixtures("spend")
def test_graph_breaks_are_ranked_by_the_time_outside_graphs():
    compiled = torch.compile(broken, backend="eager")

    def program():
        for _ in range(4):
            compiled(torch.ones(2))
            slow(None, 1_000_000)
            hotstep.step()

    profile = record(program)
    summary = profile.summary()
    source = Path(__file__).read_text().splitlines()
    ranked = [
        (source[one["line"] - 1].rpartition("# ")[2], one["outside_ns"])
        for one in summary.graph_breaks
    ]
    assert ranked[:3] == [
        ("the expensive break", 9_000_000),
        ("the branch", 2_000_000),
        ("the cheap break", 100),
    ]
    first, _ = [row for row in summary.rows if row["kind"] == "graph-breaks"]
    assert first["line"] == summary.graph_breaks[0]["line"]
    assert "9.00 ms a step outside" in first["message"]
    assert "disable" in first["message"]
    assert line_with(profile, "if x.sum() < 0")["ops"] == 4 * 2 * 3  # sum, lt and is_nonzero


@pytest.mark.skipif(torch.__version__ < "2.7", reason="this torch keeps no record of it")
def test_a_function_that_dynamo_gave_up_before_the_recording_is_listed():
    compiled = torch.compile(in_a_loop, backend="eager")
    compiled(torch.ones(2))
    first, *_ = record(lambda: compiled(torch.ones(2))).summary().graph_breaks
    assert "# the branch" in Path(first["file"]).read_text().splitlines()[first["line"] - 1]
    assert first["outside_ns"] > 0
