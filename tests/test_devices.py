"""What goes to a GPU, and when, without one: torch's `meta` device refuses to mix with the CPU as a GPU does."""

import numpy as np
import pytest
import torch

from hidemk_cli import devices
from hidemk_cli.errors import LimitError
from hidemk_cli.models.columns import Columns
from hidemk_cli.models.network.published import published_data, published_trainer
from hidemk_cli.models.network.tiles import working_bytes
from hidemk_cli.models.network.trainer import Plan
from hidemk_cli.models.response import Response
from hidemk_cli.models.training import compute_threads
from tests.support import train_settings


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a GPU that does not work")
def test_a_gpu_that_torch_sees_but_cannot_use_is_passed_over(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.choose_device("auto") == "cpu"
    with pytest.raises(LimitError, match="cannot use the GPU"):
        devices.choose_device("cuda")


def test_work_that_is_too_large_for_the_gpu_stays_on_the_cpu_or_is_refused(monkeypatch):
    monkeypatch.setattr(devices, "free_bytes", lambda: 16 << 30)
    settings, regions = train_settings("stabilized"), np.zeros((11_662 // 25 + 1, 25))
    needed = working_bytes(settings, regions, 6, len(settings.l1) * settings.folds)
    assert [devices.device_for("auto", size, "it") for size in (needed, needed / 2)] == ["cpu", "cuda"]
    with pytest.raises(LimitError, match=r"needs about 2\d\.\d GiB on the GPU, which has 16.0"):
        devices.device_for("cuda", needed, "it")
    with pytest.raises(LimitError, match="ran out of memory"), compute_threads(1):
        raise torch.OutOfMemoryError("CUDA out of memory.\nTried to allocate")


@pytest.mark.parametrize(
    ("options", "device"),
    [
        ({}, "cpu"),
        ({"screen": 0}, "meta"),
        ({"config": "stabilized"}, "meta"),
        ({"config": "paper", "depth": 1}, "meta"),
    ],
)
def test_only_large_networks_move_and_all_of_their_tensors_do(knockoffs, options, device):
    columns, settings = Columns(knockoffs, seed=1, device="meta"), train_settings(**options)
    response = Response("y", np.arange(2000.0), False, np.empty((2000, 0)), None)
    data = published_data(columns, response, np.ones(len(columns), bool), settings, 1)
    trainer = published_trainer(data, 1, settings, Plan("test", np.full(2, 1e-4), validate=True), 1)
    assert trainer.epoch(0).device.type == trainer.moments.device.type == device
    assert data.genotypes.dtype == torch.int8
