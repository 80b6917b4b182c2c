"""Our weight files, and the safe reading of anyone's."""

import pickle
import pickletools
import re
import warnings
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from tennis_lab.errors import WeightsError
from tennis_lab.files import replacing, stamp
from tennis_lab.policies.layers import ACTIVATIONS, LEAKY_SLOPE, WEIGHTED, Layer, fold_scales
from tennis_lab.policies.modules import Model, ModuleLayer, layer_from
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


def load_safely(file: Path | IO[bytes]) -> Any:
    with torch.serialization.safe_globals(_numpy_globals()), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # About old storage classes and pickle protocols.
        return torch.load(file, map_location="cpu", weights_only=True)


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
        return load_safely(path)
    except Exception as error:  # Damaged bytes can fail in any of the reader's layers.
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise WeightsError(
                f"{path} holds a pickled {needed[1]}, such as a whole module, and loading that "
                "could run code. Save the actor's state_dict() instead."
            ) from error
        raise WeightsError(f"{path} is {_what_it_is(path)}") from error


def _what_it_is(path: Path) -> str:
    """Of a file that PyTorch cannot read safely. Only its layout is looked at."""
    remedy = "Save the actor with torch.save(actor.state_dict(), FILE)."
    with suppress(Exception):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                names = [Path(name).name for name in archive.namelist()]
                if archive.testzip() is None:
                    if "data.pkl" in names:
                        return f"whole, but is TorchScript or has another pickle protocol. {remedy}"
                    if all(name.endswith(".npy") for name in names):
                        return f"an archive of NumPy arrays, not a PyTorch file. {remedy}"
                    return "a zip archive. Unzip it, and name the weight file inside."
        else:
            with path.open("rb") as file:
                values = [value for _, value, _ in pickletools.genops(file)]
            if torch.serialization.MAGIC_NUMBER not in values:
                return f"a pickle, not a PyTorch file, and loading it could run code. {remedy}"
    return "cut short or damaged. Copy it again."


def _plain(layer: Layer) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": layer.kind}
    if isinstance(layer, ModuleLayer):
        return entry | layer.stored() | {"layers": [_plain(x) for x in layer.as_layers() or ()]}
    if layer.kind in WEIGHTED:
        return entry | {"weight": torch.tensor(layer.weight), "bias": torch.tensor(layer.bias)}
    return entry | ({"slope": layer.slope} if layer.slope != LEAKY_SLOPE else {})


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    actors = [list(map(_plain, actor)) for actor in policy.actors]
    described: dict[str, Any] = {"env": policy.env, "origin": policy.origin, "actors": actors}
    described |= {"view": vars(policy.preprocessing), "discrete": policy.discrete}
    described |= {"sides": policy.sides, "agents": policy.agents}
    described["spares"] = [[list(map(_plain, x)) for x in own] for own in policy.ensemble_actors]
    described |= {"spaces": policy.spaces, "sigmas": policy.sigmas, "sampled": policy.sampled}
    save_tensors(path, stamp("weights") | described)


def policy_from(content: dict[str, Any], path: Path, model: Model | None = None) -> NetworkPolicy:
    """The policy in a file that `save_policy` wrote."""

    def read(entries: list[dict[str, Any]]) -> list[Layer]:
        layers = []
        for entry in entries:
            if entry["kind"] == "module":
                described = model is None and entry["layers"]
                layers += read(entry["layers"]) if described else [layer_from(entry, model)]
            elif entry["kind"] in ACTIVATIONS:
                layers.append(Layer(entry["kind"], slope=entry.get("slope", LEAKY_SLOPE)))
            else:
                layers.append(Layer(entry["kind"], entry["weight"].numpy(), entry["bias"].numpy()))
        return fold_scales(layers)

    try:
        return NetworkPolicy(
            list(map(read, content["actors"])),
            content["env"],
            content["origin"],
            Preprocessing(**content.get("view", {})),
            content.get("discrete", False),
            [list(map(read, own)) for own in content.get("spares", [])],
            content.get("sides", []),
            content.get("agents", []),
            spaces=content.get("spaces", []),
            sigmas=content.get("sigmas"),
            sampled=content.get("sampled", False),
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise WeightsError(f"{path} is damaged: its list of layers is incomplete.") from error
