"""`--help` teaches."""

import pytest

from hotstep.cli import COMMANDS, main


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_examples_and_fits_a_terminal(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    text = capsys.readouterr().out
    assert f"examples:\n  hotstep {command}" in text
    assert [line for line in text.splitlines() if len(line) > 80] == []
