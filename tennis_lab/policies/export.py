"""Actors in forms that need nothing of ours: ONNX, and the course's own state dicts."""

import io
import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tennis_lab.envs.registry import EnvSource, spec_of
from tennis_lab.errors import SettingsError, TennisError, WeightsError, import_extra
from tennis_lab.files import replacing
from tennis_lab.policies.layers import (
    NORM_EPSILON,
    Layer,
    fold_scales,
    sizes,
)
from tennis_lab.policies.loading import WeightsSource, load
from tennis_lab.policies.modules import Model, ModuleLayer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing
from tennis_lab.policies.weights import save_tensors

FORMATS = ("onnx", "state-dict", "all")
OPSET, IR_VERSION, TOLERANCE = 17, 8, 1e-3
ONNX_OPERATORS: dict[str, tuple[str, dict[str, Any]]] = {
    "linear": ("Gemm", {"transB": 1}),
    "layer_norm": ("LayerNormalization", {"epsilon": NORM_EPSILON}),
    "relu": ("Relu", {}),
    "leaky_relu": ("LeakyRelu", {}),
    "elu": ("Elu", {}),
    "selu": ("Selu", {}),
    "tanh": ("Tanh", {}),
    "sigmoid": ("Sigmoid", {}),
    "one_hot": ("Hardmax", {}),
}


def _as_layers(actor: list[Layer]) -> list[Layer]:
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
            f"{','.join(kinds)}. Export it with --format onnx."
        )
    return {
        f"fc{number}.{name}": torch.tensor(getattr(layer, name))
        for number, layer in enumerate(layers[::2], 1)
        for name in ("weight", "bias")
    }


def _traced_graph(onnx: Any, layer: ModuleLayer) -> Any:
    file = io.BytesIO()
    options: dict[str, Any] = {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    export: Any = partial(torch.onnx.export, opset_version=OPSET, dynamo=False, **options)
    with warnings.catch_warnings(action="ignore"):  # The newer exporter needs a further package.
        export(layer.network, (torch.tensor(layer.probe()),), file)
    return onnx.load_from_string(file.getvalue()).graph


def onnx_model(layers: list[Layer]) -> bytes:
    """A graph from `observations` (batch, feature) to `actions`, or to their values."""
    onnx = import_extra("onnx", "export")
    nodes, constants, current = [], [], "observations"
    for index, layer in enumerate(layers):
        result = "actions" if index == len(layers) - 1 else f"hidden{index}"
        if isinstance(layer, ModuleLayer):
            graph = onnx.compose.add_prefix_graph(_traced_graph(onnx, layer), f"network{index}.")
            nodes.append(onnx.helper.make_node("Identity", [current], [graph.input[0].name]))
            nodes += [
                *graph.node,
                onnx.helper.make_node("Identity", [graph.output[0].name], [result]),
            ]
            constants += graph.initializer
            current = result
            continue
        if layer.kind == "expectation":  # Always last.
            arrays = {"shape": np.array([-1, *layer.weight.shape]), "support": layer.weight[0]}
            constants += [onnx.numpy_helper.from_array(x, name) for name, x in arrays.items()]
            nodes += [
                onnx.helper.make_node("Reshape", [current, "shape"], ["logits"]),
                onnx.helper.make_node("Softmax", ["logits"], ["probabilities"]),
                onnx.helper.make_node("MatMul", ["probabilities", "support"], ["actions"]),
            ]
            break
        if layer.kind == "scale":
            layer = Layer("linear", np.diag(layer.weight), layer.bias)
        arrays = (
            {f"weight{index}": layer.weight, f"bias{index}": layer.bias} if layer.bias.size else {}
        )
        constants += [onnx.numpy_helper.from_array(each, name) for name, each in arrays.items()]
        operator, attributes = ONNX_OPERATORS[layer.kind]
        attributes = {"alpha": layer.slope} if layer.kind == "leaky_relu" else attributes
        nodes.append(onnx.helper.make_node(operator, [current, *arrays], [result], **attributes))
        current = result
    ends = [
        [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", size])]
        for name, size in zip(("observations", "actions"), sizes(layers), strict=True)
    ]
    model = onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "actor", *ends, constants),
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="tennis-agents",
    )
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _check_with_runtime(model: bytes, policy: NetworkPolicy, agent: int) -> None:
    runtime = import_extra("onnxruntime", "export")
    shape = (256, sizes(policy.actor(agent))[0])
    observations = np.random.default_rng(0).standard_normal(shape, np.float32)
    session = runtime.InferenceSession(model, providers=["CPUExecutionProvider"])
    actions = session.run(None, {"observations": observations})[0]
    if not np.allclose(actions, policy.action(agent, observations), TOLERANCE, TOLERANCE):
        raise TennisError("onnxruntime does not give this actor's actions, so nothing was written.")


def export(
    *weights: WeightsSource,
    out: str | os.PathLike[str],
    format: str = "all",
    layers: str | None = None,
    env: EnvSource | None = None,
    model: Model | None = None,
) -> list[Path]:
    """Write actor_0, actor_1, ... into the folder `out`, as "onnx", "state-dict" or "all"."""
    if format not in FORMATS:
        raise SettingsError(f"format must be onnx, state-dict or all, not {format!r}.")
    policy, folder = load(*weights, layers=layers, env=env, model=model), Path(out)
    needed = [
        name for name, x in vars(policy.preprocessing).items() if x != getattr(Preprocessing, name)
    ]
    if needed := needed + ["ensemble"] * bool(policy.ensemble_actors):
        raise WeightsError(
            f"These weights need {' and '.join(needed)} around their network, and an export is "
            "the network alone. Play them with tennis_lab.load, or train without those settings."
        )
    contents: dict[Path, Any] = {}
    # Other people's single file plays both rackets, so it gives two files as well.
    agents = len(policy.actors) if policy.env else len(spec_of(env or "tennis").agents)
    for agent in range(max(len(policy.actors), agents)):
        actor = _as_layers(policy.actor(agent))
        if format != "onnx":
            contents[folder / f"actor_{agent}.pth"] = course_state_dict(actor, policy.discrete)
        if format != "state-dict":
            contents[folder / f"actor_{agent}.onnx"] = graph = onnx_model(actor)
            _check_with_runtime(graph, policy, agent)
    if taken := [path for path in contents if path.exists()]:
        raise TennisError(f"{taken[0]} already exists. Remove it, or choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in contents.items():
        if isinstance(content, bytes):
            with replacing(path) as file:
                file.write(content)
        else:
            save_tensors(path, content)
    return list(contents)
