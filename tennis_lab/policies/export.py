"""Networks in forms that need nothing of ours: ONNX, and the course's own state dicts."""

import io
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tennis_agents import through_tanh
from tennis_lab.errors import TennisError, WeightsError, argument, import_extra
from tennis_lab.policies.layers import NORM_EPSILON, Layer, fold_scales, sizes, through
from tennis_lab.policies.modules import ModuleLayer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import RECODINGS, Preprocessing

OPSET, TOLERANCE = 17, 1e-3


def as_layers(actor: list[Layer]) -> list[Layer]:
    """With the user's own network as plain layers, where it is a chain of them."""
    return [
        x
        for layer in actor
        for x in (isinstance(layer, ModuleLayer) and layer.as_layers()) or [layer]
    ]


def course_state_dict(layers: list[Layer], discrete: bool = False) -> dict[str, torch.Tensor]:
    """fc1, fc2, ... with ReLU between them. An Actor ends in tanh, and a QNetwork in nothing."""
    layers = fold_scales(layers)
    kinds = [layer.kind for layer in layers]
    chain = ["linear", "relu"] * (kinds.count("linear") - 1) + ["linear"]
    if kinds != (chain if discrete else [*chain, "tanh"]):
        raise WeightsError(
            f"A course network is linear layers, ReLU and an Actor's tanh, and this is "
            f"{','.join(kinds)}. Export it with {argument('format', 'onnx')}."
        )
    return {
        f"fc{number}.{name}": torch.tensor(getattr(layer, name))
        for number, layer in enumerate(layers[::2], 1)
        for name in ("weight", "bias")
    }


def _one_hot(x: Tensor) -> Tensor:
    return (x.argmax(-1, keepdim=True) == torch.arange(x.shape[-1])).float()


def _apply(layer: Layer, x: Tensor) -> Tensor:
    """What `Layer` does in NumPy."""
    if isinstance(layer, ModuleLayer):
        return through_tanh(layer.network, x)[1] if layer.logits else layer.network(x)
    weight, bias = torch.tensor(layer.weight), torch.tensor(layer.bias)
    match layer.kind:
        case "linear":
            return functional.linear(x, weight, bias)
        case "scale":
            return x * weight + bias
        case "layer_norm":
            return functional.layer_norm(x, layer.shape, weight, bias, NORM_EPSILON)
        case "expectation":
            return (x.reshape(-1, *layer.shape).softmax(-1) * weight).sum(-1) + bias
        case "leaky_relu":
            return functional.leaky_relu(x, layer.slope)
        case "softmax":
            return x.softmax(-1)
        case "one_hot":
            return _one_hot(x)
    return getattr(functional, layer.kind)(x)


class _Network(nn.Module):
    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers = layers
        self.own = nn.ModuleList(x.network for x in layers if isinstance(x, ModuleLayer))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = _apply(layer, x)
        return x


class _Preprocessed(nn.Module):
    """An actor that takes raw observations, and a memory that is all zeros as an episode begins.

    The memory holds the count of steps, the outputs last given, and the network's last inputs.
    """

    def __init__(self, policy: NetworkPolicy, layers: list[Layer], widest_action: int) -> None:
        super().__init__()
        self.network, self.preprocessing = _Network(layers), policy.preprocessing
        self.inputs, self.outputs = sizes(layers)
        self.discrete, self.padding = policy.discrete, widest_action - self.outputs

    def features(self, observations: Tensor) -> Tensor:
        recoding = RECODINGS.get(self.preprocessing.recode)
        return recoding.with_arrays(observations, torch) if recoding else observations

    def forward(self, observations: Tensor, memory: Tensor | None = None) -> Any:
        frame, settings = self.features(observations), self.preprocessing
        if memory is None:
            return self.network(frame)
        steps, held, earlier = memory.split([1, self.outputs, self.inputs], dim=1)
        if settings.previous_action:
            action = _one_hot(held) * (steps > 0) if self.discrete else held
            frame = torch.cat([frame, functional.pad(action, (0, self.padding))], dim=1)
        kept = earlier[:, : self.inputs - self.inputs // settings.frames]
        inputs = torch.where(
            steps > 0, torch.cat([frame, kept], dim=1), frame.repeat(1, settings.frames)
        )
        due = steps.long() % settings.action_repeat == 0
        outputs = torch.where(due, self.network(inputs), held)
        return outputs, torch.cat([steps + 1, outputs, torch.where(due, inputs, earlier)], dim=1)


def _traced(network: nn.Module, inputs: dict[str, int], outputs: Sequence[str]) -> bytes:
    import_extra("onnx", "export")
    file: Any = io.BytesIO()
    examples = tuple(torch.zeros(2, size) for size in inputs.values())
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": list(outputs)}
    names["dynamic_axes"] = {name: {0: "batch"} for name in (*inputs, *outputs)}
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs a further package.
        torch.onnx.export(
            network.eval(), examples, file, opset_version=OPSET, dynamo=False, **names
        )
    return file.getvalue()


def _session(model: bytes) -> Any:
    runtime = import_extra("onnxruntime", "export")
    return runtime.InferenceSession(model, providers=["CPUExecutionProvider"])


def _check(agrees: bool) -> None:
    if not agrees:
        raise TennisError(
            "onnxruntime does not give this network's outputs, so nothing was written."
        )


def onnx_model(layers: list[Layer], names: tuple[str, str] = ("observations", "actions")) -> bytes:
    """A graph from (batch, feature) to actions or values, checked against the layers."""
    model = _traced(_Network(layers), {names[0]: sizes(layers)[0]}, names[1:])
    inputs = np.random.default_rng(0).standard_normal((256, sizes(layers)[0]), np.float32)
    found = _session(model).run(None, {names[0]: inputs})[0]
    _check(np.allclose(found, through(layers, inputs), TOLERANCE, TOLERANCE))
    return model


def onnx_actor(policy: NetworkPolicy, agent: int) -> bytes:
    """One agent's actor with its preprocessing, checked over a few steps against the policy."""
    layers, settings = as_layers(policy.actor(agent)), policy.preprocessing
    if settings == Preprocessing():
        return onnx_model(layers)
    widest = max(sizes(actor)[1] for actor in policy.actors)
    actor, recoding = _Preprocessed(policy, layers, widest), RECODINGS.get(settings.recode)
    raw = actor.inputs // settings.frames - widest * settings.previous_action
    inputs = {"observations": recoding.raw_size if recoding else raw}
    if replace(settings, recode="none") != Preprocessing():
        inputs["memory"] = 1 + actor.outputs + actor.inputs
    model = _traced(actor, inputs, ["actions", "next_memory"][: len(inputs)])

    session, rng, original = _session(model), np.random.default_rng(0), replace(policy)
    given = {name: np.zeros((64, size), np.float32) for name, size in inputs.items()}
    agreed = []
    for _ in range(3 * settings.action_repeat):
        given["observations"] = observations = rng.random(given["observations"].shape, np.float32)
        found, *memory = session.run(None, given)
        given |= dict(zip(["memory"], memory, strict=False))
        everyone = observations[:, None].repeat(len(policy.actors), axis=1)
        expected = original(everyone)[:, agent % len(policy.actors), : actor.outputs]
        found = _one_hot(torch.tensor(found)).numpy() if policy.discrete else found
        agreed.append(np.isclose(found, expected, TOLERANCE, TOLERANCE).all(axis=1))
    _check(np.mean(agreed) > 0.97)  # Rounding can tip a choice between two equal actions.
    return model
