"""Small traces, written as Kineto writes them."""

import json

from hotstep import formats
from hotstep.api.result import Profile
from hotstep.formats.source import Source
from hotstep.model.torch_names import BACKWARD_PREFIX

ARGUMENTS = {
    "seq": "Sequence number",
    "made_on": "Fwd thread id",
    "shapes": "Input Dims",
    "stack": "Call stack",
    "external": "External id",
    "handle": "Record function id",
}


def span(cat, name, ts, dur, tid=1, pid=1, **args):
    args = {ARGUMENTS.get(key, key): value for key, value in args.items()}
    return {
        "ph": "X",
        "cat": cat,
        "name": name,
        "pid": pid,
        "tid": tid,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def op(name, ts, dur, **rest):
    return span("cpu_op", name, ts, dur, **rest)


def python(name, ts, dur, **rest):
    return span("python_function", name, ts, dur, **rest)


def label(name, ts, dur, **rest):
    return span("user_annotation", name, ts, dur, **rest)


def backward(name, ts, dur, **rest):
    return op(BACKWARD_PREFIX + name, ts, dur, **rest)


def launch(ts, correlation, dur=1, **rest):
    return span("cuda_runtime", "cudaLaunchKernel", ts, dur, correlation=correlation, **rest)


def kernel(name, ts, dur, correlation, cat="kernel", tid=7):
    return span(cat, name, ts, dur, pid=0, tid=tid, correlation=correlation)


def text(events, indent=None, **metadata):
    return json.dumps({"schemaVersion": 1, "traceEvents": events, **metadata}, indent=indent)


def opened(data):
    data = data.encode() if isinstance(data, str) else data
    return Profile(formats.read_source(Source.of(data, "t.json"))[0])


def trace(events, **metadata):
    return opened(text(events, **metadata))


def by(table, *columns, key="name"):
    """The table as {key: value}, or {key: (values)} for several columns."""
    pick = (lambda row: row[columns[0]]) if len(columns) == 1 else None
    return {row[key]: pick(row) if pick else tuple(row[c] for c in columns) for row in table.rows}


def paths(profile):
    """Each node's self time in microseconds, by its path below the thread."""
    data, names = profile.data, []
    for node, parent in enumerate(data.nodes.parent):
        names.append([*(names[parent] if parent >= 0 else []), data.frame_of(node).name])
    own = zip(names, data.nodes.self_ns, strict=True)
    return {" > ".join(path[2:]): ns / 1000 for path, ns in own if path[2:]}
