"""Our weight files, and the safe reading of anyone's."""

import pickle
import pickletools
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from tennis_lab.envs.game import Record, agents_in, record_in
from tennis_lab.errors import WeightsError
from tennis_lab.files import read_json, replacing, stamp
from tennis_lab.policies.layers import ACTIVATIONS, LEAKY_SLOPE, Layer, fold_scales
from tennis_lab.policies.modules import Model, ModuleLayer, layer_from
from tennis_lab.policies.player import Player
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.policies.preprocessing import Preprocessing

ENDINGS = {"logits": "one_hot", "soft": "softmax"}  # The last entry in a discrete actor's list.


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


def _plain(layer: Any) -> dict[str, Any]:
    entry: dict[str, Any] = {"kind": layer.kind}
    if isinstance(layer, ModuleLayer):
        return entry | layer.stored() | {"layers": [_plain(x) for x in layer.as_layers() or ()]}
    if layer.shape:
        return entry | {"weight": layer.weight.detach(), "bias": layer.bias.detach()}
    return entry | ({"slope": layer.slope} if layer.slope != LEAKY_SLOPE else {})


def save_policy(policy: NetworkPolicy, path: Path) -> None:
    players, first = policy.players, policy.players[0]
    if len({(x.preprocessing, x.sampled, x.gives == "values") for x in players}) > 1:
        raise WeightsError("A file holds one kind of preprocessing and sampling, and these differ.")
    if len(players) > 2 and policy.is_shared:
        players = players[:1]
    listed = [
        [
            [*map(_plain, x), *[{"kind": ENDINGS.get(each.gives)}] * (each.gives in ENDINGS)]
            for x in each.networks
        ]
        for each in players
    ]
    described: dict[str, Any] = {"env": policy.env, "game": policy.record, "origin": policy.origin}
    described |= {"actors": [own[0] for own in listed], "spares": [own[1:] for own in listed]}
    described |= {"view": vars(first.preprocessing), "discrete": first.gives == "values"}
    described |= {"sides": policy.sides, "agents": policy.agents, "sampled": policy.sampled}
    described["sigmas"] = [list(x.sigmas or ()) for x in players] if policy.is_stochastic else None
    save_tensors(path, stamp("weights") | described)


def _record(content: dict[str, Any], path: Path) -> Record:
    """Before version 4, only its run's config.json told whether a factory had made the game."""
    origin, beside = content["origin"], path.with_name("config.json")
    config = read_json(beside) if "game" not in content and beside.is_file() else {}
    same_run = all(config.get(key) == origin.get(key, ()) for key in ("seed", "recipe", "backend"))
    stored = content | (
        {"env": config["env"], "game": {"name": content["env"]}} if same_run else {}
    )
    return record_in(stored, origin.get("settings", {})) if stored["env"] else {}


def policy_from(content: dict[str, Any], path: Path, model: Model | None = None) -> NetworkPolicy:
    """The policy in a file that `save_policy` wrote."""

    def read(entries: list[dict[str, Any]]) -> Iterator[Layer]:
        for entry in entries:
            if entry["kind"] == "module":
                described = model is None and entry["layers"]
                yield from read(entry["layers"]) if described else [layer_from(entry, model)]
            elif entry["kind"] in ACTIVATIONS:
                yield Layer(entry["kind"], slope=entry.get("slope", LEAKY_SLOPE))
            else:
                yield Layer(entry["kind"], entry["weight"], entry["bias"])

    def player(number: int, actor: list[dict[str, Any]]) -> Player:
        gives: Any = next((k for k, x in ENDINGS.items() if x == actor[-1]["kind"]), None)
        own = [actor, *(content.get("spares") or [[]] * (number + 1))[number]]
        return Player(
            [fold_scales(read(x[:-1] if gives else x)) for x in own],
            "values" if content.get("discrete") else gives or "actions",
            Preprocessing(**content.get("view", {})),
            content["sigmas"][number] if content.get("sigmas") else None,
            content.get("sampled", False),
        )

    try:
        players, record = [player(*x) for x in enumerate(content["actors"])], _record(content, path)
        players = [replace(x, widest_action=max(y.outputs for y in players)) for x in players]
        names, sides = content.get("agents", []), content.get("sides", [])
        policy = NetworkPolicy(players, record.get("env"), content["origin"], sides, names, record)
        agents = agents_in(record)
        if content.get("spaces"):  # Before version 4.
            from tennis_lab.envs.translator import Translator

            agents = [x.spec for x in map(Translator.of, names, content["spaces"])]
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise WeightsError(f"{path} is damaged: its list of layers is incomplete.") from error
    return policy.playing(agents) if agents else policy
