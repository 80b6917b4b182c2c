"""The one record of a game: made from `env` at the edge, stored, and made again from a file."""

import dataclasses
import json
import logging
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tennis_lab.envs.contract import AgentSpec, BatchedEnv, EnvSpec
from tennis_lab.envs.installed import REGISTERING, is_installed_game, library_games, present_name
from tennis_lab.envs.labels import join_label, split_label
from tennis_lab.envs.registry import EnvSource, Source, own_game, source_of
from tennis_lab.envs.trial import Trial, try_out, unlike
from tennis_lab.errors import SettingsError, TennisError, WeightsError, argument, install_advice
from tennis_lab.files import without_folders

logger = logging.getLogger("tennis_lab")
Record = dict[str, Any]  # A game as plain values. That of an early release has few of the keys.


@dataclass(frozen=True)
class Game:
    """What its source gives, and then what the user has said of it."""

    source: Source
    trial: Trial
    episode_steps: int | None = None
    teams: str | None = None
    solved_at: float | None = None

    @property
    def assumes_one_team(self) -> bool:
        return self.trial.same_rewards and not (self.teams or self.trial.spec.declares_teams)

    def _settled(self, spec: EnvSpec) -> EnvSpec:
        teams = self.teams or ("*" if self.assumes_one_team else spec.teams)
        solved_at = spec.solved_at if self.solved_at is None else self.solved_at
        return replace(spec, teams=teams, solved_at=solved_at)

    @property
    def spec(self) -> EnvSpec:
        return self._settled(self.trial.spec.cut_at(self.episode_steps))

    @property
    def one_at_a_time(self) -> bool:
        """Whether it is scored on one copy. Each copy of a Unity build costs a process."""
        return self.trial.opens_once or self.source.kind == "build"

    def open(self, count: int, seed: int, drawn: bool = False) -> BatchedEnv:
        if count > 1 and self.trial.opens_once:
            raise SettingsError(
                f"{self.spec.name} cannot be made while a copy of it is open. Train it with "
                f"{argument('envs', 1)}."
            )
        env = self.source.open(count, seed, self.episode_steps, drawn)
        env.spec = self._settled(env.spec)
        return env

    def record(self, spec: EnvSpec | None = None) -> Record:
        """`spec` is that of an open copy, whose agents may come in another order."""
        spec, label = spec or self.spec, self.source.label
        names = "name", "wrappers", "time_limit", "teams", "solved_at"
        record = {name: getattr(spec, name) for name in names}
        record |= {
            "env": Path(label).name if self.source.kind == "build" else without_folders(label)
        }
        record["name"] = without_folders(spec.name)
        record |= {"kind": self.source.kind, "episode_steps": self.episode_steps}
        record["own_limit"] = self.trial.spec.time_limit
        record |= {"agents": list(map(dataclasses.asdict, spec.agents))}
        return json.loads(json.dumps(record | {"signature": self.trial.signature}, default=_plain))


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else str(value)


def game_of(env: EnvSource | Game) -> Game:
    return env if isinstance(env, Game) else Game(source := source_of(env), try_out(source))


def record_in(stored: dict[str, Any], settings: dict[str, Any]) -> Record:
    """That of a weight file, a run or a study. Early releases kept part among the settings."""
    early = {name: settings.get(name) for name in ("episode_steps", "teams")}
    return early | (stored.get("game") or {}) | {"env": without_folders(stored["env"])}


def agents_in(record: Record) -> list[AgentSpec]:
    tuples = "action_bounds", "action_parts"
    return [AgentSpec(**x | {k: tuple(x[k]) for k in tuples}) for x in record.get("agents", ())]


def differences(then: Record, now: Record) -> list[str]:
    """How one game is unlike the other, in anything that both records tell of."""
    signed = then.get("signature") and now.get("signature")
    factories = [x["env"].startswith("factory:") for x in (then, now)]
    # A factory's name says nothing. Its game is known by what it does.
    compared = {} if all(factories) or (any(factories) and signed) else {"env": "its name"}
    compared |= {"wrappers": "its wrappers"}
    both = "time_limit" in then.keys() & now.keys()
    compared |= {"time_limit" if both else "episode_steps": "its time limit"}
    found = [
        f"{words} changed from {then[key] or 'none'} to {now[key] or 'none'}"
        for key, words in compared.items()
        if key in then.keys() & now.keys() and then[key] != now[key]
    ]
    before, after = ({x["name"]: x for x in each.get("agents", ())} for each in (then, now))
    if before and after and before.keys() != after.keys():
        found.append(f"its agents changed from {', '.join(before)} to {', '.join(after)}")
    elif changed := [name for name in before if after.get(name, before[name]) != before[name]]:
        found.append(f"the spaces of {changed[0]} changed")
    if signed and (other := unlike(then["signature"], now["signature"])):
        found.append(f"the same seed and actions give other {' and '.join(other)}")
    return found


def say_how_it_differs(then: Record, now: Record, whose: str = "the weights") -> str:
    if not (found := differences(then, now)):
        return ""
    logger.warning(
        text := f"This is not the game that {whose} were trained on: {'; '.join(found)}."
    )
    return text


def is_safe_to_open(record: Record) -> bool:
    """Whether a file may choose this game. It must not get to choose what is imported or read."""
    name, options = split_label(label := record["env"])
    if name.startswith("mpe2.") and not library_games("mpe2"):
        raise TennisError(f"{label} needs mpe2. {install_advice('envs')}")
    plain = all(isinstance(x, int | float | None) for x in options.values())
    known = bool(own_game(label)) or (plain and is_installed_game(name))
    return known and record.get("kind") != "build"


def _is_harmless(option: Any) -> bool:
    """Numbers and single words are. Other text might be a path."""
    if isinstance(option, list | tuple | dict):
        return all(map(_is_harmless, option.values() if isinstance(option, dict) else option))
    return not isinstance(option, str | bytes) or bool(re.fullmatch(r"[\w -]*", str(option)))


def _request(record: Record) -> WeightsError:
    label, present = record["env"], present_name(split_label(record["env"])[0])
    advice = f"if it is yours: {argument('env', label)}"
    if label.startswith("factory:"):
        advice = "from Python"
    elif record.get("kind") == "build":
        advice = "by its path, or else name its simulator"
    elif present:
        advice = f"by its present name: {argument('env', present)}"
    return WeightsError(
        f"These weights were trained on {label}, which a stored file may not import or launch. "
        f"Give that as env, {advice}"
    )


def _was_lengthened(source: Source) -> bool:
    """Whether early releases could play this game past its own time limit."""
    is_grid = source.name.rpartition(":")[2].partition("-")[0] in REGISTERING
    return source.kind in ("simulator", "gymnasium") and not is_grid


def trained_game(record: Record, env: EnvSource | Game | None = None) -> Game:
    """The game of a record. One that is named again keeps the options that are not given anew."""
    if env is None and not is_safe_to_open(record):
        raise _request(record)
    if not isinstance(env, Game):
        source, (name, options) = source_of(env or record["env"]), split_label(record["env"])
        if source.name == name and options:
            given = split_label(str(env or record["env"]))[1]
            if not _is_harmless({k: x for k, x in options.items() if k not in given}):
                raise _request(record)
            source = source_of(join_label(name, options | given))
        env = Game(source, try_out(source))
    limit, own = record.get("episode_steps"), env.trial.spec.time_limit
    if limit and own and "own_limit" not in record and not _was_lengthened(env.source):
        limit = record["episode_steps"] = min(limit, own)
    # A game that now states another limit of its own is meant to have that one.
    game = replace(env, episode_steps=limit if record.get("own_limit", own) == own else None)
    names = game.spec.names
    same_agents = {x["name"] for x in record.get("agents", ())} in ({*names}, set())
    if same_agents and record.get("teams") not in (None, game.spec.teams):
        game = replace(game, teams=record["teams"])
    if not differences(record, game.record()):
        game = replace(game, solved_at=record.get("solved_at"))
    return game
