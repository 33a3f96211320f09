"""Schedules, clipping and groups against PyTorch, after saving and loading the model."""

import numpy as np
import pytest
import torch
from torch.nn import functional as fn
from torch.optim import lr_scheduler as lr

import oarlock as ol
from training_test import STEPS, Twin


def twin_of(optimizer, folder):
    program = ol.Program()
    x, y = (program.input(name, [-1, 5], "float64") for name in "xy")
    hidden = ol.linear(x, 5, name="trunk")
    optimizer.minimize(ol.mse_loss(ol.linear(hidden, 5, name="head"), y, name="loss"))
    program.save(folder / "model.pbtxt")
    return Twin(ol.load(folder / "model.pbtxt"))


def train(twin, optimizer, after_step=lambda: None):
    def loss_of(x, y):
        return fn.mse_loss(twin.linear(twin.linear(x, "trunk"), "head"), y)

    for x, y in np.random.default_rng(0).standard_normal((STEPS, 2, 8, 5)):
        twin.step({"x": x, "y": y}, loss_of, optimizer)
        after_step()
    twin.check_weights()


def warm_cosine(optimizer):
    parts = [lr.LinearLR(optimizer, 1 / 5, 1, 4), lr.CosineAnnealingLR(optimizer, 16, 0.01)]
    return lr.SequentialLR(optimizer, parts, [4])


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(
    ("schedule", "scheduler_of"),
    [
        (ol.Schedule(warmup_steps=7), lambda o: lr.LinearLR(o, 1 / 8, 1, 7)),
        (ol.Schedule("step", step_size=3, gamma=0.5), lambda o: lr.StepLR(o, 3, 0.5)),
        (ol.Schedule("linear", steps=12, final_factor=0.25), lambda o: lr.LinearLR(o, 1, 0.25, 12)),
        (ol.Schedule("cosine", warmup_steps=4, steps=20, final_factor=0.1), warm_cosine),
    ],
)
def test_schedules(schedule, scheduler_of, tmp_path):
    twin = twin_of(ol.AdamW(0.1, schedule=schedule), tmp_path)
    optimizer = torch.optim.AdamW(twin.parameters(), 0.1)
    train(twin, optimizer, scheduler_of(optimizer).step)


def test_clipping_comes_before_decay_and_only_where_needed(tmp_path):
    twin = twin_of(ol.SGD(0.1, weight_decay=0.1, clip_norm=0.5), tmp_path)
    optimizer, norms = torch.optim.SGD(twin.parameters(), 0.1, weight_decay=0.1), []
    optimizer.register_step_pre_hook(
        lambda *_: norms.append(torch.nn.utils.clip_grad_norm_(twin.parameters(), 0.5))
    )
    train(twin, optimizer)
    assert min(norms) < 0.5 < max(norms)


def test_the_last_group_wins_for_each_setting(tmp_path):
    groups = [
        ol.ParameterGroup("*", learning_rate_factor=0.5, frozen=True),
        ol.ParameterGroup("head.*", frozen=False),
        ol.ParameterGroup("*.bias", weight_decay=0, frozen=False),
        ol.ParameterGroup("head.bias", learning_rate_factor=3),
    ]
    twin = twin_of(ol.AdamW(0.1, weight_decay=0.2, groups=groups), tmp_path)
    settings = {"head.weight": (0.05, 0.2), "head.bias": (0.3, 0), "trunk.bias": (0.05, 0)}
    groups = [
        {"params": twin.parameters(name), "lr": rate, "weight_decay": decay}
        for name, (rate, decay) in settings.items()
    ]
    train(twin, torch.optim.AdamW(groups))
    assert "optimizer.trunk.weight.exp_avg" not in twin.executor.state


def test_a_group_that_matches_nothing_is_reported(tmp_path):
    with pytest.warns(UserWarning, match='group "trnk.." matches no parameter'):
        twin_of(ol.SGD(groups=[ol.ParameterGroup("trnk.*", frozen=True)]), tmp_path)
