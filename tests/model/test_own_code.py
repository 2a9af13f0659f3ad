import pytest

import hotstep
from hotstep.model.own_code import OwnCode


@pytest.mark.parametrize(
    "file",
    [
        "",
        "~",
        "torch/nn/modules/module.py",
        "/env/lib/python3.11/site-packages/torch/_tensor.py",
        "/data/pytorch/torch/nn/modules/conv.py",
        r"C:\Python311\Lib\site-packages\torch\_tensor.py",
        r"C:\Python311\Lib\threading.py",
        "/usr/lib/python3.12/json/encoder.py",
        "multiprocessing/queues.py",
        "<frozen importlib._bootstrap>",
        "/tmp/torchinductor_me/ab/cab.py",
        hotstep.__file__,
    ],
)
def test_libraries(file):
    assert file not in OwnCode()


@pytest.mark.parametrize(
    "file",
    [
        "train.py",
        "profile.py",
        "<ipython-input-3-abc>",
        "/usr/lib/python3.12/site-packages/transformers/trainer.py",
        "/usr/lib/python3.12/site-packages/torchvision/models/resnet.py",
        "/home/me/returnn/torch/engine.py",
    ],
)
def test_own(file):
    assert file in OwnCode()
    assert file in OwnCode(["/usr/lib/python3.12", "/usr/lib/python3.12/site-packages/torch"])


def test_a_root_is_a_folder_and_not_a_prefix():
    own = OwnCode(["/opt/torch"])
    assert "/opt/torch/x.py" not in own
    assert "/opt/torchvision/x.py" in own


def test_own_paths_are_relative_to_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = OwnCode(own=["."])
    assert str(tmp_path / "a.py") in own
    assert f"{tmp_path}-other/a.py" not in own
    assert str(tmp_path / ".venv/lib/python3.11/site-packages/torch/a.py") not in own
