"""A trained network as plain NumPy: a list of layers, whoever trained it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import scipy  # It imports scipy.special only once that is used, which most runs never do.
from numpy.typing import NDArray

Array = NDArray[np.float32]
LEAKY_SLOPE, NORM_EPSILON = 0.01, 1e-5
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _elu(x: Array, alpha: float = 1.0) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


def one_hot(x: Array) -> Array:
    return np.eye(x.shape[-1], dtype=np.float32)[x.argmax(axis=-1)]


ACTIVATIONS: dict[str, Callable[..., Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "leaky_relu": lambda x, slope=LEAKY_SLOPE: np.where(x > 0, x, slope * x),
    "elu": _elu,
    "selu": lambda x: SELU_SCALE * _elu(x, SELU_ALPHA),
    "tanh": np.tanh,
    "sigmoid": lambda x: 0.5 + 0.5 * np.tanh(0.5 * x),
    "silu": lambda x: x * (0.5 + 0.5 * np.tanh(0.5 * x)),
    "gelu": lambda x: 0.5 * x * (1 + scipy.special.erf(x * 0.5**0.5)),
    "one_hot": one_hot,
    "softmax": lambda x: scipy.special.softmax(x, axis=-1),
}
CHOOSING = ("one_hot", "softmax")  # The last layer of a discrete actor, after its logits.
# "scale" is x * weight + bias, which is what batch norm does once training is over.
# "expectation" takes logits for each action's atoms, and its weight is those atoms' values.
WEIGHTED = ("linear", "scale", "layer_norm", "expectation")
NOTHING = np.zeros(0, np.float32)


@dataclass(frozen=True, eq=False)
class Layer:
    """One of WEIGHTED with its arrays, or one of ACTIVATIONS. `slope` is leaky ReLU's."""

    kind: str
    weight: Array = field(default_factory=lambda: NOTHING)
    bias: Array = field(default_factory=lambda: NOTHING)
    slope: float = LEAKY_SLOPE

    @property
    def shape(self) -> tuple[int, ...]:
        """Its outputs first and its inputs last, or nothing if it takes any width."""
        return self.weight.shape if self.kind in WEIGHTED else ()

    def is_finite(self) -> bool:
        return bool(np.isfinite(self.weight).all() and np.isfinite(self.bias).all())

    def __call__(self, x: Array) -> Array:
        if self.kind == "leaky_relu":
            return ACTIVATIONS[self.kind](x, self.slope)
        if self.kind == "linear":
            return x @ self.weight.T + self.bias
        if self.kind == "expectation":
            probabilities = ACTIVATIONS["softmax"](x.reshape(*x.shape[:-1], *self.weight.shape))
            return (probabilities * self.weight).sum(axis=-1) + self.bias
        if self.kind == "layer_norm":
            x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + NORM_EPSILON)
        return x * self.weight + self.bias if self.kind in WEIGHTED else ACTIVATIONS[self.kind](x)


def weighted_layer(own: dict[str, Array]) -> Layer:
    """The layer that a module's arrays describe, given by their names in its state dict."""
    if "running_mean" in own and "running_var" in own:
        with np.errstate(invalid="ignore"):
            scale = own.get("weight", 1) / np.sqrt(own["running_var"] + np.float32(NORM_EPSILON))
        return Layer("scale", scale, own.get("bias", 0) - own["running_mean"] * scale)
    bias = own.get("bias", np.zeros(len(own["weight"]), np.float32))
    return Layer("linear" if own["weight"].ndim == 2 else "layer_norm", own["weight"], bias)


def fold_scales(layers: list[Layer]) -> list[Layer]:
    """The same function, with each scaling merged into any linear layer beside it."""
    folded: list[Layer] = []
    for layer in layers:
        last = folded[-1] if folded else Layer("")
        if (last.kind, layer.kind) == ("linear", "scale"):
            folded[-1] = Layer("linear", layer.weight[:, None] * last.weight, layer(last.bias))
        elif last.kind == "scale" and layer.kind in ("linear", "scale"):
            folded[-1] = Layer(layer.kind, layer.weight * last.weight, layer(last.bias))
        else:
            folded.append(layer)
    return folded


def sizes(layers: Sequence[Layer]) -> tuple[int, int]:
    """How many numbers go in, and how many come out."""
    shapes = [layer.shape for layer in layers if layer.shape]
    return shapes[0][-1], shapes[-1][0]


def through(layers: Sequence[Layer], inputs: Array) -> Array:
    """What the network gives. Padding beyond its inputs is ignored."""
    x = inputs[..., : sizes(layers)[0]]
    for layer in layers:
        x = layer(x)
    return x
