"""Networks of the user's own class: playing one, storing its state dict, and building it again."""

import copy
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import tennis_agents as helper
from tennis_lab.errors import WeightsError, argument
from tennis_lab.policies.layers import Array, Layer
from tennis_lab.policies.tracing import traced
from tennis_lab.provenance.references import Reference, label_of, resolve

# A class or other factory, "FILE.py:CLASS", a network, or one network for each agent.
Model = Reference | Sequence[nn.Module]
# The only classes that a weight file may ask for by itself.
OUR_CLASSES = ("tennis_agents:Actor", "tennis_lab.learners.q_networks:QNetwork")
WIDTHS = re.compile(r"hidden|unit|fc|width|layer|^h\d", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ModuleLayer(Layer):
    """A whole PyTorch network as one layer. With `logits`, it stops short of its last tanh."""

    network: nn.Module = field(default_factory=nn.Identity)
    inputs: int = 0
    logits: bool = False
    hidden: Any = None  # The third argument that built it, where we know: widths, or settings.

    @classmethod
    def of(cls, network: nn.Module, inputs: int, logits: bool = False, hidden: Any = None) -> Layer:
        # Gradients, and results that `forward` has kept on the module, cannot all be copied.
        held = [x for each in network.modules() for x in vars(each).values() if torch.is_tensor(x)]
        own = copy.deepcopy(network, {id(x): x.detach().clone() for x in held})
        own.cpu().eval().requires_grad_(False).zero_grad()
        return cls("module", network=own, inputs=inputs, logits=logits, hidden=hidden)

    @property
    def shape(self) -> tuple[int, ...]:
        if "outputs" not in vars(self):
            vars(self)["outputs"] = self(self.probe()).shape[-1]
        return vars(self)["outputs"], self.inputs

    def is_finite(self) -> bool:
        return all(bool(each.isfinite().all()) for each in self.network.parameters())

    @torch.no_grad()
    def __call__(self, x: Array) -> Array:
        flat = torch.tensor(x, dtype=torch.float32).reshape(-1, self.inputs)
        outputs = helper.through_tanh(self.network, flat)[1] if self.logits else self.network(flat)
        if not isinstance(outputs, Tensor):
            raise WeightsError(
                f"{type(self.network).__name__}.forward must return one tensor of actions, "
                f"not a {type(outputs).__name__}."
            )
        return outputs.numpy().reshape(*x.shape[:-1], -1)

    def probe(self) -> Array:
        """Inputs whose outputs are stored, so that a class with another `forward` is found out."""
        return 2 * np.sin(np.arange(8 * self.inputs, dtype=np.float32) ** 2).reshape(8, -1)

    def as_layers(self) -> list[Layer] | None:
        return without_tanh(traced(self.network, self.inputs), self.logits)

    def stored(self) -> dict[str, Any]:
        probe = self.probe()
        return {
            "class": label_of(type(self.network)),
            "state_dict": dict(self.network.state_dict()),
            "logits": self.logits,
            "hidden": self.hidden,
            "inputs": torch.tensor(probe),
            "outputs": torch.tensor(self(probe)),
        }


def without_tanh(layers: list[Layer] | None, logits: bool) -> list[Layer] | None:
    return layers[:-1] if layers and logits and layers[-1].kind == "tanh" else layers


def layers_of(
    network: nn.Module, inputs: int, logits: bool = False, hidden: Any = None
) -> list[Layer]:
    """A copy of any network. The user's own keeps its class, so that `model` can name it again."""
    if label_of(type(network)) in OUR_CLASSES and (layers := traced(network, inputs)):
        return without_tanh(layers, logits) or layers
    return [ModuleLayer.of(network, inputs, logits, hidden)]


def _calls(
    make: Callable[..., Any], inputs: int, outputs: int, widths: Sequence[int], hidden: Any
) -> Iterator[Callable[[], Any]]:
    """Ways to call a constructor: as MADDPG does, as the course's are written, and with nothing."""
    yield lambda: make(
        inputs, outputs, SimpleNamespace(**hidden) if type(hidden) is dict else hidden
    )
    names = list(inspect.signature(make).parameters)[2:]
    seed = {"seed": 0} if "seed" in names else {}
    layer_names = [name for name in names if WIDTHS.search(name)]
    sized: Any
    for sized in (
        {},
        zip(layer_names, widths, strict=False),
        zip(layer_names, [widths], strict=False),
    ):
        yield lambda sized=sized: make(inputs, outputs, **seed, **dict(sized))  # type: ignore[misc]
    yield make


def rebuilt(
    model: Model, state: dict[str, Tensor], inputs: int, outputs: int, hidden: Any = None
) -> nn.Module:
    """A network of the user's class that holds this state dict."""
    given: Any = resolve(model, "model") if isinstance(model, str) else model
    if isinstance(given, nn.Module | Sequence):
        examples = [given] if isinstance(given, nn.Module) else given
        calls: Any = (lambda each=each: copy.deepcopy(each) for each in examples)
    else:
        widths = [len(x) for name, x in state.items() if name.endswith("weight") and x.ndim == 2]
        # The last layers are outputs, and a network may have several, as for a mean and a sigma.
        guesses = [tuple(widths[:-heads]) for heads in (1, 2, 3)]
        calls = (x for own in guesses for x in _calls(given, inputs, outputs, own, hidden or own))
    misfits = []
    unbuilt = "its constructor needs other arguments than the sizes of its layers and a seed"
    with torch.random.fork_rng(devices=[]):  # The course's constructors seed PyTorch.
        for call in calls:
            with suppress(TypeError, ValueError, RuntimeError, AttributeError, IndexError):
                network = call()
                try:
                    network.load_state_dict(state)
                except RuntimeError as error:
                    misfits.append(" ".join(str(error).split()[5:40]))
                else:
                    return network
    name = model if isinstance(model, str) else getattr(model, "__name__", "The model")
    raise WeightsError(
        f"{name} does not fit these weights: {[*misfits, unbuilt][0].rstrip('.')}. As the "
        "model, you can also give a function without arguments that builds the network."
    )


def layer_from(stored: dict[str, Any], model: Model | None) -> Layer:
    """What `ModuleLayer.stored` gave, in a network that is checked to compute what it did."""
    if model is None and stored["class"] not in OUR_CLASSES:
        name = stored["class"].rpartition(":")[2].rpartition(".")[2]
        raise WeightsError(
            f"These weights need their network's class, {stored['class']}, which a file may not "
            f"import. Name it: {argument('model', f'FILE.py:{name}')}"
        )
    inputs, outputs = stored["inputs"].numpy(), stored["outputs"].numpy()
    source = pkgutil.resolve_name(stored["class"]) if model is None else model
    sizes = inputs.shape[1], outputs.shape[1] // _atoms(stored["hidden"])
    network = rebuilt(source, stored["state_dict"], *sizes, stored["hidden"])
    layer = ModuleLayer.of(network, inputs.shape[1], stored["logits"], stored["hidden"])
    if not np.allclose(layer(inputs), outputs, rtol=1e-3, atol=1e-3 * np.abs(outputs).max()):
        raise WeightsError(
            f"{type(network).__name__} takes these weights, but does not compute what "
            f"{stored['class']} did when they were saved. Give the class as it was then."
        )
    return layer


def _atoms(hidden: Any) -> int:
    """A distributional Q-network has this many outputs for each action."""
    return hidden["atoms"] if type(hidden) is dict and hidden["distributional"] else 1
