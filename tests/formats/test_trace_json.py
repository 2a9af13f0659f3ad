"""The container of a trace: its encodings, its repairs and its limits."""

import gzip
import json
import random
import re

import pytest

from hotstep.cli import main
from hotstep.errors import HotstepError
from hotstep.formats import limits, source
from tests.formats.trace_making import by, kernel, launch, op, opened, python, span, text, trace

EVENTS = [
    python("träin.py(3): main", 0, 100),
    op("aten::mm", 10, 20.5, shapes=[[2, 3], []], nested=[{"a": 1}, {"b": [{}, {}]}] * 4),
    launch(12, 1),
    kernel('gemm<{1}, {2}>]"', 40, 7.25, 1),
    op("aten::mm", 50, 10),
]
AFTER = {"distributedInfo": {"rank": 3, "world_size": 4, "pg_config": [{"a": 1}, {"b": 2}]}}


def rows(profile):
    tables = profile.ops(shapes=True), profile.functions(), profile.kernels()
    return [table.rows for table in tables], profile.data.run


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize(
    ("indent", "line_end"), [(None, "\n"), (2, "\r\n"), ("\t", "\r"), (0, "\n\n")]
)
def test_spelling_changes_no_result(encoding, indent, line_end):
    spelled = json.dumps({"traceEvents": EVENTS, **AFTER}, indent=indent, ensure_ascii=False)
    data = f"\n  {spelled}\n".replace("\n", line_end).encode(encoding)
    assert rows(opened(data)) == rows(trace(EVENTS, **AFTER))


@pytest.mark.parametrize("size", [1, 7, 64, 333])
def test_where_the_chunks_end_changes_no_result(monkeypatch, size):
    whole = trace(EVENTS, **AFTER)
    monkeypatch.setattr(source, "CHUNK_BYTES", size)
    monkeypatch.setattr(source.Source, "chunks", _in_pieces(source.Source.chunks, size))
    pieces = trace(EVENTS, **AFTER)
    assert rows(pieces) == rows(whole)
    assert pieces.data.notes == whole.data.notes
    assert (pieces.data.run.rank, pieces.data.run.world_size) == (3, 4)


def _in_pieces(chunks, size):
    return lambda self: (c[i : i + size] for c in chunks(self) for i in range(0, len(c), size))


@pytest.mark.parametrize(
    "base", [0, 8_000_000_000_000, 1_712_195_495_000_000, 1_712_999_999_999_999]
)
def test_times_are_exact_nanoseconds(base):
    events = [kernel("k", "A", 0.002, 1), kernel("k", "B", 0.001, 2)]
    spelled = text(events).replace('"A"', f"{base}.001").replace('"B"', f"{base + 1}.01")
    device = opened(spelled).data.device
    assert (device.busy_ns, device.idle_between_kernels_ns) == (3, 1007)


@pytest.mark.parametrize(
    ("written", "name", "fault"),
    [
        (rb"C:\Users\new\table", r"C:\Users\new\table", "unescaped backslashes"),
        (b"ends with\\", "ends with\\", "unescaped backslashes"),
        (b'say "hi", twice', 'say "hi", twice', "unescaped quotes"),
        (b'f("a")', 'f("a")', "unescaped quotes"),
        (b"tab\there\x01\n", "tab\there\x01\n", "control characters"),
        (b"caf\xe9 noir", "café noir", "not UTF-8"),
    ],
)
def test_invalid_names_are_repaired(written, name, fault):
    events = [op("before", 0, 1), op("NAME", 1, 2, types=["", "a"]), op("after", 3, 4)]
    profile = opened(text(events).encode().replace(b"NAME", written))
    assert by(profile.ops(), "self_ns") == {"before": 1000, name: 2000, "after": 4000}
    assert any("Repaired invalid JSON in 1 event" in n and fault in n for n in profile.data.notes)


@pytest.mark.parametrize("value", ["inf", "-nan", "NaN", "", "1,", '["a"b", "c"]'])
def test_invalid_arguments_are_repaired(value):
    profile = opened(text([op("a", 0, 1, rate="VALUE"), op("b", 1, 2)]).replace('"VALUE"', value))
    assert by(profile.ops(), "calls") == {"a": 1, "b": 1}
    assert "Repaired" in profile.data.notes[0]


def test_a_windows_path_that_is_valid_json_by_chance():
    spelled = text([python("FILE(7): relu", 0, 1)]).replace("FILE", r"torch\nn\functional.py")
    assert by(opened(spelled).functions(), "file") == {"relu": r"torch\nn\functional.py"}


def test_every_cut_keeps_the_whole_events_before_it():
    spelled = text([op(f"op{i}", i, 1, shapes=[[1]]) for i in range(3)], traceName="x")
    ends = [match.end() for match in re.finditer(r"\]\]\}\}", spelled)]
    for size in range(1, len(spelled)):
        if size < ends[0]:
            with pytest.raises(HotstepError, match=r"^t\.json"):
                opened(spelled[:size])
            continue
        profile = opened(spelled[:size])
        assert len(profile.ops().rows) == sum(end <= size for end in ends)
        assert any("cut off" in note for note in profile.data.notes) == (size <= ends[-1])


def test_a_cut_gzip_opens_with_notes():
    packed = gzip.compress(text([op(f"op{i}", i, 1) for i in range(2000)]).encode())
    profile = opened(packed[: len(packed) // 2])
    assert 500 < len(profile.ops().rows) < 1500
    assert sum("cut" in note for note in profile.data.notes) == 2


@pytest.mark.parametrize("damaged", [1, 2])
@pytest.mark.parametrize("damage", ['"dur": @', '"dur": [1]'])
def test_damage_is_one_line_with_its_place(tmp_path, capsys, damaged, damage):
    spelled = text([op(f"op{i}", i, 100 + i) for i in range(3)])
    spelled = spelled.replace(f'"dur": {100 + damaged}', damage)
    (tmp_path / "t.json").write_text(spelled)
    assert main(["show", str(tmp_path / "t.json")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    place = spelled.rindex('{"ph"', 0, spelled.index(damage))
    assert f"t.json, byte {place}: the event here cannot be read" in line


@pytest.mark.parametrize(
    ("spelled", "cause"),
    [
        (text([]), "holds no operator"),
        (text([span("devtools", "Paint", 0, 1), span(None, "f", 0, 1)]), "holds no operator"),
        (text([op("a", None, 1)]), "not a number"),
        (text([op("a", 1e300, 1)]), "out of range"),
        (text([op("a" * 100_001, 0, 1)]), "characters in one name"),
        (text([op("a", i, 60_000 - 2 * i) for i in range(21_000)]), "levels of nesting"),
        (text([op("a", 0, 1, tid=i) for i in range(10_001)]), "threads"),
        ('{"traceEvents": [{"args": ' + "[" * 200_000, "cut off"),
    ],
    ids=range(8),
)
def test_refusals(spelled, cause):
    with pytest.raises(HotstepError, match=cause):
        opened(spelled)


def test_an_endless_event_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_EVENT_BYTES", 1000)
    with pytest.raises(HotstepError, match="bytes in one event"):
        opened('{"traceEvents": [{"name": "' + "a" * 2000)


@pytest.mark.parametrize(
    "junk", ["{}", '{"ph": "i",}', '{"ph": "X", "cat": "other", "name": "a", "ts": 1, "dur": 1}']
)
def test_events_without_end_and_without_work_are_refused(monkeypatch, junk):
    monkeypatch.setattr(limits, "MAX_IDLE_EVENTS", 100)
    monkeypatch.setattr(limits, "MAX_IDLE_REPAIRS", 10)
    listed = ",".join([junk] * (50 if ",}" in junk else 200))
    with pytest.raises(HotstepError, match="has 0 calls among more than"):
        opened(f'{{"traceEvents": [{listed}]}}')
    assert opened(f'{{"traceEvents": [{json.dumps(op("aten::mm", 0, 1))}, {listed}]}}').ops().rows


@pytest.mark.parametrize(
    ("junk", "cause"),
    [
        ("{}," * 1200, "1 call among more than 1,100 other events"),
        ('{"ph": "i",},' * 2100, "1 call among more than 1,100 other events"),
        (('{"a": "' + "\\q" * 300_000 + '"},') * 3, "1 call among more than .* invalid bytes"),
        (" " * 3_000_000, "1 call among more than .* bytes"),
        ("Segmentation fault", "not an object"),
        ("1, " * 50, "not an object"),
        ("{" * 50, "cannot be read"),
        ('{"name": and then some words', "cannot be read"),
        ("\0" * 50 + "and then some words", "cannot be read"),
        ("]}" + text([op("a", 0, 1)]), "a second trace"),
    ],
    ids=range(10),
)
def test_junk_after_one_valid_event_is_refused(monkeypatch, junk, cause):
    monkeypatch.setattr(limits, "MAX_IDLE_EVENTS", 100)
    monkeypatch.setattr(limits, "MAX_IDLE_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "MAX_IDLE_REPAIRED_BYTES", 1000)
    with pytest.raises(HotstepError, match=cause):
        opened(f'{{"traceEvents": [{json.dumps(op("aten::mm", 0, 1))}, {junk}')


@pytest.mark.parametrize("tail", ["\0" * 99, '{"name": "C:\\Users\\me and so on', '{"dur": Na'])
def test_zeros_or_half_an_invalid_event_are_a_cut(tail):
    profile = opened(f'{{"traceEvents": [{json.dumps(op("aten::mm", 0, 1))}, {tail}')
    assert any("cut off" in note for note in profile.data.notes)


def test_other_events_may_hold_anything():
    counter = {"ph": "C", "name": 5, "pid": [1], "args": {"correlation": "high"}}
    profile = trace([counter, op("a", 0, 1, seq=2**64 - 1), span("mystery", "b", 0, 1)])
    assert by(profile.ops(), "calls") == {"a": 1}
    assert profile.data.notes == ["Left out 1 event of unknown category: mystery."]


def test_random_damage_opens_or_is_refused():
    chance, original, outcomes = random.Random(0), text(EVENTS, **AFTER).encode(), set()
    for _ in range(300):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(data))
            data[at : at + chance.randint(0, 3)] = chance.choices(b'"{}[],:\\-09e\xff\0', k=1)
        try:
            outcomes.add(bool(opened(bytes(data)).tree().rows))
        except HotstepError:
            outcomes.add(False)
    assert outcomes == {True, False}
