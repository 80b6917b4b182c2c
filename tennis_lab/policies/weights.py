"""Our weight files, and the safe reading of anyone's."""

import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tennis_lab.errors import WeightsError
from tennis_lab.files import replacing, stamp
from tennis_lab.policies.layers import ACTIVATIONS, WEIGHTED, Layer
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing


def save_tensors(path: Path, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        try:
            torch.save(content, file)
        except RuntimeError as error:
            # PyTorch buries a full disk under an error of its own.
            raise error.__context__ or error from None


def _numpy_globals() -> list[Any]:
    """What rebuilds NumPy scalars and arrays of numbers, under NumPy 1's names and NumPy 2's."""
    array = np.zeros(1)
    builders = {"scalar": array[0].__reduce__()[0], "_reconstruct": array.__reduce__()[0]}
    named = [
        (builder, f"numpy.{core}.multiarray.{name}")
        for name, builder in builders.items()
        for core in ("core", "_core")
    ]
    return [*named, np.ndarray, np.dtype, *{type(np.dtype(code)) for code in "?bBhHiIlLqQefdU"}]


def read_tensors(path: Path) -> Any:
    """A PyTorch file's tensors and plain values, on the CPU. No code in the file is ever run."""
    with path.open("rb") as file:
        start = file.read(64)
    if not start:
        raise WeightsError(f"{path} is empty.")
    if start.removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise WeightsError(f"{path} is a Git LFS pointer, not the weights. Run: git lfs pull")
    if not start.startswith((b"PK", b"\x80")):
        page = " It looks like a web page: download the raw file." if b"<" in start[:16] else ""
        raise WeightsError(f"{path} is not a PyTorch file.{page}")
    try:
        with torch.serialization.safe_globals(_numpy_globals()), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About old storage classes and pickle protocols.
            return torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Damaged bytes can fail in any of the reader's layers.
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise WeightsError(
                f"{path} holds a pickled {needed[1]}, such as a whole module, and loading that "
                "could run code. Save the actor's state_dict() instead."
            ) from error
        raise WeightsError(f"{path} is cut short or damaged. Copy it again.") from error


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    def plain(layer: Layer) -> dict[str, Any]:
        arrays = {"weight": layer.weight, "bias": layer.bias} if layer.kind in WEIGHTED else {}
        return {"kind": layer.kind} | {name: torch.tensor(each) for name, each in arrays.items()}

    actors = [[plain(layer) for layer in actor] for actor in policy.actors]
    described: dict[str, Any] = {"env": policy.env, "origin": policy.origin, "actors": actors}
    described |= {"view": vars(policy.view), "discrete": policy.discrete}
    described |= {"sides": policy.sides, "agents": policy.agents}
    described["spares"] = [[list(map(plain, actor)) for actor in own] for own in policy.spares]
    save_tensors(path, stamp("weights") | described)


def policy_from(content: dict[str, Any], path: Path) -> NetworkPolicy:
    """The policy in a file that `save_policy` wrote."""

    def layer(plain: dict[str, Any]) -> Layer:
        if plain["kind"] in ACTIVATIONS:
            return Layer(plain["kind"])
        return Layer(plain["kind"], plain["weight"].numpy(), plain["bias"].numpy())

    try:
        actors = [[layer(plain) for plain in actor] for actor in content["actors"]]
        view, discrete = Preprocessing(**content.get("view", {})), content.get("discrete", False)
        spares = [[list(map(layer, actor)) for actor in own] for own in content.get("spares", [])]
        cast = spares, content.get("sides", []), content.get("agents", [])
        return NetworkPolicy(actors, content["env"], content["origin"], view, discrete, *cast)
    except (KeyError, TypeError, AttributeError) as error:
        raise WeightsError(f"{path} is damaged: its list of layers is incomplete.") from error
