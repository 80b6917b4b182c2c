"""Q-networks in the shapes that the course's students save them."""

import numpy as np
import pytest
import torch
from torch import nn

import tennis_lab
from tennis_lab.errors import WeightsError

SEEN = torch.rand(200, 37, generator=torch.Generator().manual_seed(0)) * 20 - 10
TRUNK, MIDDLE, HEAD, VALUE = (37, 16), (16, 16), (16, 4), (16, 1)


def saved(played, others, change=lambda state: state):
    """Saves a network, and gives the actions that its `played` layers choose."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = {name: nn.Linear(*sizes) for name, sizes in (others | played).items()}
    state = {f"{name}.{k}": x for name, own in layers.items() for k, x in own.state_dict().items()}
    torch.save(change(state), "q.pth")
    values = SEEN
    for depth, name in enumerate(played):
        values = layers[name](values.relu() if depth else values)
    assert len(values.argmax(1).unique()) > 1
    return values.argmax(1).tolist()


def chosen(**options):
    policy = tennis_lab.load("q.pth", env="banana", **options)
    return np.argmax(policy(SEEN.numpy()[:, None]), -1).ravel().tolist()


@pytest.mark.parametrize(
    ("played", "others"),
    [
        ({"hidden_layers.0": TRUNK, "hidden_layers.1": MIDDLE, "output": HEAD}, {}),
        ({"fc1": TRUNK, "fc2": MIDDLE, "fc3": HEAD}, {"fc4": VALUE}),
        ({"fc1": TRUNK, "fc_a1": MIDDLE, "fc_a2": HEAD}, {"fc_v1": MIDDLE, "fc_v2": VALUE}),
        ({"fc1": TRUNK, "action_value": HEAD}, {"state_value": VALUE}),
        (
            {"feature.0": TRUNK, "advantage.0": MIDDLE, "advantage.2": HEAD},
            {"value.0": MIDDLE, "value.2": VALUE},
        ),
    ],
)
def test_plain_and_dueling_networks_need_no_layers(played, others):
    assert saved(played, others) == chosen()


def test_a_noisy_network_plays_by_its_means_and_its_target_is_passed_over():
    def checkpoint(state):
        means = {f"{name}_mu": x for name, x in state.items()}
        own = means | {f"{name}_sigma": torch.ones_like(x) for name, x in state.items()}
        return {"target": {name: -x for name, x in own.items()}, "local": own, "episode": 5}

    assert saved({"fc1": TRUNK, "fc2": HEAD}, {}, checkpoint) == chosen()


def test_two_heads_that_play_cannot_tell_apart_are_refused():
    others = {"fc2": MIDDLE, "fc3": HEAD, "fc2_val": MIDDLE, "fc3_val": VALUE}
    expected = saved({"fc1": TRUNK, "fc2_adv": MIDDLE, "fc3_adv": HEAD}, others)
    with pytest.raises(WeightsError, match="ambiguous"):
        chosen()
    assert chosen(layers="fc1,relu,fc2_adv,relu,fc3_adv") == expected
