"""A view or a finding is one module and one entry, as docs/internals.md says."""

import sys
from types import SimpleNamespace

import pytest

import hotstep
from hotstep import views
from hotstep.cli import main
from hotstep.formats import hotstep_file
from hotstep.model.table import Column, Table
from hotstep.views import findings
from hotstep.views.analysis.definition import View
from tests.trees import tree


@pytest.fixture
def path(tmp_path):
    hotstep_file.write(tree("op aten::mm self=40"), tmp_path / "one.hotstep")
    return str(tmp_path / "one.hotstep")


def test_a_new_view_works_everywhere(path, tmp_path, monkeypatch, capsys):
    def build(attribution, options):
        return Table("census", [Column("nodes", "count")], [{"nodes": len(attribution.nodes)}])

    monkeypatch.setitem(sys.modules, "hotstep.views.census", SimpleNamespace(VIEW=View(build)))
    monkeypatch.setitem(views.VIEWS, "census", "how many nodes")
    assert hotstep.load(path).view("census").rows == [{"nodes": 3}]
    assert main(["show", path, "--by", "census", "--format", "csv"]) == 0
    assert capsys.readouterr().out.split() == ["nodes", "3"]
    assert main(["report", path, "-o", str(tmp_path / "page.html")]) == 0


def test_a_new_finding_is_in_the_summary(path, monkeypatch, capsys):
    def find(span):
        yield span.finding("products", "It multiplies.", "Add instead.", saving_ns=10)

    monkeypatch.setitem(sys.modules, "hotstep.views.findings.products", SimpleNamespace(find=find))
    monkeypatch.setattr(findings, "FINDINGS", (*findings.FINDINGS, "products"))
    assert main(["show", path]) == 0
    assert "10 ns (25%)" in capsys.readouterr().out
