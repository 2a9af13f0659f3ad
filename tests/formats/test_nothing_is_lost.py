"""Random trees with any names keep their numbers through the file and through each export."""

import marshal

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hotstep import views
from hotstep.formats import hotstep_file
from hotstep.model.builder import Builder
from hotstep.model.frames import Kind
from hotstep.model.run import Run
from tests.formats.reading import exported, plain, read

seeded = settings(
    derandomize=True, max_examples=40, deadline=None, suppress_health_check=list(HealthCheck)
)
# A few names that repeat, so that there is recursion; and any text, lone surrogates included.
NAMES = st.sampled_from(["f", "g", "a;b 1\n"]) | st.text(st.characters(exclude_categories=()))
NODES = st.tuples(
    st.integers(0, 30),
    st.sampled_from([Kind.PYTHON, Kind.PYTHON, Kind.BUILTIN, Kind.OPERATOR, Kind.LABEL]),
    NAMES,
    st.integers(1, 10**6),
    st.integers(1, 10**12),
)


@st.composite
def profiles(draw):
    builder = Builder(["calls", "self_ns"])
    threads = [builder.thread(name) for name in draw(st.lists(NAMES, min_size=1, max_size=2))]
    placed = [builder.node(t, builder.frame(Kind.PYTHON, "main", "a.py", 1)) for t in threads]
    for parent, kind, name, calls, own in draw(st.lists(NODES, min_size=1, max_size=20)):
        frame = builder.frame(kind, name, *(("a.py", 2) if kind == Kind.PYTHON else ()))
        placed.append(builder.node(placed[parent % len(placed)], frame, parent))
        builder.add(placed[-1], calls=calls, self_ns=own)
    return builder.build(Run("native", draw(NAMES)), sources={draw(NAMES): {3: draw(NAMES)}})


def totals_by_function(profile):
    keys = "calls", "primitive_calls", "self_ns", "total_ns"
    return sorted([row[key] for key in keys] for row in views.view(profile, "functions").rows)


@seeded
@given(profiles())
def test_saving_and_loading(profile):
    assert plain(read(hotstep_file.to_bytes(profile))) == plain(profile)


@seeded
@given(profiles())
def test_exports_keep_the_total(profile):
    total = profile.nodes.self_ns.sum()
    assert read(exported(profile, "speedscope")).nodes.self_ns.sum() == total
    lines = exported(profile, "folded").decode().splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == total
    statistics = marshal.loads(exported(profile, "pstats"))
    assert sum(round(entry[2] * 1e9) for entry in statistics.values()) == total


@seeded
@given(profiles())
def test_every_function_comes_back_from_pstats(profile):
    assert totals_by_function(read(exported(profile, "pstats"))) == totals_by_function(profile)
