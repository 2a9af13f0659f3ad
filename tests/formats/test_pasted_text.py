"""However a text was saved or wherever it was pasted, it gives the same profile."""

import html
import json
import re

import pytest

from tests.formats import samples
from tests.formats.reading import plain, read, read_all


def each_line(form):
    return lambda text: "".join(
        form.format(number=number % 60, line=line) + "\n"
        for number, line in enumerate(text.splitlines())
    )


def in_notebook(text):
    output = {"output_type": "stream", "text": text.splitlines(keepends=True)}
    return json.dumps({"cells": [{"cell_type": "code", "outputs": [output]}]})


SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last newline": str.rstrip,
    "blank lines": lambda text: "\n\n" + text.replace("\n", "\n \n"),
    "indented": each_line("\t  {line}  "),
} | {
    encoding: lambda text, encoding=encoding: text.encode(encoding)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
}
PASTED = {
    "spacing lost": lambda text: re.sub(r"(?m)^ +", "", re.sub(" +", " ", text)),
    "comments": each_line("# {line}"),
    "quotation": each_line("> > {line}"),
    "logger": each_line("2024-05-01 10:00:{number:02},123 INFO {line}"),
    "launcher": each_line("[rank3]: {line}"),
    "ci": each_line("2024-05-01T10:00:{number:02}.1234567Z {line}"),
    "colours": each_line("\x1b[32m{line}\x1b[0m"),
    "markdown": lambda text: f"It is slow, see:\n\n```text\n{text}```\n\nAny idea why?\n",
    "pre": lambda text: f'<html><body><pre class="x"><code>{html.escape(text)}</code></pre></body>',
    "br": lambda text: html.escape(text).replace(" ", "&nbsp;").replace("\n", "<br />"),
    "notebook": in_notebook,
}


def content(profile):
    whole = plain(profile)
    del whole["run"]["title"]
    whole["sources"] = {  # indentation goes when spacing is lost
        (file, number): text.strip()
        for file, lines in profile.sources.items()
        for number, text in lines.items()
    }
    return whole


@pytest.mark.parametrize("name", samples.TEXTS)
def test_saving_and_pasting_change_nothing(name):
    text = samples.TEXTS[name]
    expected = content(read(text))
    for way, change in (SAVED | PASTED).items():
        assert content(read(change(text))) == expected, way


@pytest.mark.parametrize("way", SAVED)
def test_saving_changes_nothing_in_json(way):
    assert plain(read(SAVED[way](samples.SPEEDSCOPE))) == plain(read(samples.SPEEDSCOPE))


@pytest.mark.parametrize("name", ["function_table", "operator_table"])
def test_a_table_survives_a_margin_of_any_kind_and_the_loss_of_its_line_ends(name):
    text = samples.TEXTS[name]
    assert content(read(each_line("(Worker 7 pid 12 4{number}) {line}")(text))) == content(
        read(text)
    )
    assert content(read(" ".join(text.split()))) == content(read(text))


def test_a_table_retyped_in_markdown():
    profile = read(
        "| Name | Self CPU | # of Calls |\n|---|---:|---|\n| `aten::add_` | 1.5 ms | 3 |\n"
    )
    assert (profile.frames[-1].name, profile.nodes.self_ns[-1]) == ("aten::add_", 1_500_000)


def test_ranks_that_print_at_once_are_told_apart():
    lines = samples.TRACEBACK.splitlines()
    mixed = "".join(f"[rank{rank}]: {line}\n" for line in lines for rank in (0, 1))
    assert [content(each) for each in read_all(mixed)] == [content(read(samples.TRACEBACK))] * 2


def test_a_table_comes_before_a_traceback_in_the_same_log():
    found = read_all(samples.TRACEBACK + samples.OPERATOR_TABLE)
    assert [each.run.collector for each in found] == ["torch.profiler table", "traceback"]
