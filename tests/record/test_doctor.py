from hotstep.cli import main
from tests.record.helpers import python


def test_a_healthy_machine_records(capsys):
    assert main(["doctor"]) == 0
    assert "recorded, forward and backward" in capsys.readouterr().out


def test_a_missing_compiler_is_named_with_its_remedy(tmp_path):
    environment = {"CXX": "no-such-c++", "HOTSTEP_CACHE": str(tmp_path), "TMPDIR": str(tmp_path)}
    doctor = python(tmp_path, "-m", "hotstep", "doctor", **environment)
    (failure,) = [line for line in doctor.stdout.splitlines() if line.startswith("FAILED")]
    assert doctor.returncode == 2
    assert "no-such-c++" in failure and "install g++" in failure
