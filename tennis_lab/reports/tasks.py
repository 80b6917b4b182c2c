"""A run's game in words: what its agents see and do, their rewards, and the score."""

import re
import tomllib
from pathlib import Path

from tennis_lab.display.markup import plain
from tennis_lab.envs.contract import AgentSpec
from tennis_lab.envs.game import Record, record_in
from tennis_lab.files import without_folders
from tennis_lab.training.run import Run

TASKS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))


def _score(run: Run, game: Record, agents: list[AgentSpec]) -> str:
    if run.summary.get("teams"):
        return "The teams compete, so each has its own score: the mean of its agents' returns."
    if len(agents) == 1:
        return "An episode's score is the sum of its rewards."
    how = {"gymnasium": "sum", "pettingzoo": "mean"}.get(run.config["backend"])
    how = how or ("mean" if game["env"].startswith("particles.") else None)
    return f"An episode's score is the {how} of the agents' returns." if how else ""


def task_of(run: Run, agents: list[AgentSpec]) -> str:
    summary, kinds = run.summary, {}
    for agent in agents:
        does = (
            f"chooses among {agent.action_size} actions"
            if agent.action_kind == "discrete"
            else f"acts with {agent.action_size} continuous number{'s' * (agent.action_size > 1)}"
        )
        kinds[agent.name] = f"observes {agent.observation_size} numbers and {does}"
    game = record_in(run.config, run.config["settings"])
    name, is_own = game.get("name") or game["env"], game["env"].startswith("factory:")
    title = f"my own, {name}" if is_own else without_folders(run.config["env"])
    sentences = [f"The game is {plain(title)} (backend: {plain(run.config['backend'])})."]
    if len(set(kinds.values())) == 1:
        who = "Its one agent" if len(agents) == 1 else f"Each of its {len(agents)} agents"
        sentences.append(f"{who} {kinds[agents[0].name]}.")
    else:
        sentences += [f"The agent {plain(x)} {kind}." for x, kind in kinds.items()]
    known = [" ".join(x.split()) for start, x in TASKS.items() if re.match(start, name)]
    sentences += known * (not is_own)
    if "episode's score" not in sentences[-1]:
        sentences += filter(None, [_score(run, game, agents)])
    if wrappers := game.get("wrappers"):
        sentences.append(f"It is wrapped in {plain(' and '.join(wrappers))}.")
    if game["episode_steps"]:
        sentences.append(f"Its episodes end after at most {game['episode_steps']:,} steps.")
    if summary.get("solved_at") is not None:
        sentences.append(
            f"It is solved when 100 training episodes in a row average {summary['solved_at']:g}."
        )
    return " ".join(sentences)
