"""One run as a report to hand in. Everything in it comes from that run."""

import dataclasses
import re
from pathlib import Path
from typing import Any

import pandas as pd

from tennis_lab.display import run_plots, study_plots
from tennis_lab.display.document import Block, Document, Table
from tennis_lab.display.markup import plain
from tennis_lab.envs.contract import AgentSpec
from tennis_lab.envs.game import record_in, trained_game
from tennis_lab.envs.registry import EnvSource
from tennis_lab.errors import TennisError
from tennis_lab.evaluation.scoring import evaluate
from tennis_lab.evaluation.watching import watch
from tennis_lab.files import read_json, without_folders
from tennis_lab.learners.registry import ALGORITHMS
from tennis_lab.policies.loading import load, pattern_and_path
from tennis_lab.policies.modules import Model
from tennis_lab.policies.policy import NetworkPolicy
from tennis_lab.recipes.recipe import Recipe, values_of
from tennis_lab.recipes.settings import FIELDS, RunSettings
from tennis_lab.reports.tasks import task_of
from tennis_lab.studies.results import panels_in
from tennis_lab.training.architecture import LEARNER_FILE, learner_record
from tennis_lab.training.assembly import make_learner
from tennis_lab.training.resuming import OPPONENTS_FILE
from tennis_lab.training.run import Run, panels_of
from tennis_lab.values import shown

RALLY_SECONDS = 8
ROLES = {"learner": "learner", "make_actor": "actor", "make_critic": "critic"}
ROLES |= {"make_noise": "exploration noise", "make_buffer": "replay buffer"}


def _recipe_of(run: Run) -> Recipe | None:
    """The run's settings for one of our algorithms, if it used one."""
    if (algorithm := run.config.get("algorithm", "maddpg")) not in ALGORITHMS:
        return None
    blank = Recipe.blank(run.config["recipe"], algorithm)
    return blank.changed({k: x for k, x in run.config["settings"].items() if k in blank.fields})


def _record_of(run: Run, recipe: Recipe | None, env: EnvSource | None) -> dict[str, Any]:
    """A run from the first release has no record of its networks, so they are built again."""
    if (path := run.folder / LEARNER_FILE).exists():
        return read_json(path)
    if recipe is None or run.config.get("parts"):
        return {}
    try:
        spec = trained_game(record_in(run.config, run.config["settings"]), env).spec
    except TennisError:  # It must be given again, or needs an extra, as the evaluation will say.
        return {}
    record = learner_record(make_learner(recipe, spec, 0), recipe, spec)
    return record | {"rebuilt": True}


def _unused(run: Run, recipe: Recipe | None, record: dict[str, Any]) -> list[str]:
    """The settings that had no effect. Early releases did not record them."""
    agents = [AgentSpec(*each) for each in record.get("agents", [])]
    idle = recipe.kind.idle(recipe.learner, recipe.parts, agents, 1) if recipe and agents else {}
    return run.config.get("unused", " ".join(idle).split())


def _algorithm(run: Run, recipe: Recipe | None, record: dict[str, Any]) -> list[Block]:
    agents = [AgentSpec(*each) for each in record.get("agents", [])]
    blocks: list[Block] = []
    if recipe and agents:
        blocks += recipe.kind.describe(recipe.learner, agents, _unused(run, recipe, record))
    described = bool(blocks)
    if script := run.config.get("script"):
        command = " ".join([script, *run.config.get("arguments", [])])
        where = f"the script {plain(command)}" if Path(script).suffix else "a loop of my own"
        blocks.append(f"The agent is trained by {where}.")
    for name, label in run.config.get("parts", {}).items():
        docstring = record.get("docstrings", {}).get(name, "")
        title = plain(label.rpartition(":")[2].rpartition(".")[2])
        blocks.append(f"**The {ROLES[name]} is my own, {title}.** {plain(docstring)}")
    if edits := record.get("edits"):
        blocks.append(f"**I edited the code:** {plain('; '.join(edits))}.")
    if described:
        blocks.append("That description follows the settings, and cannot show changes to the code.")
    if start := run.config.get("start_from"):
        held = run.config["settings"].get("hold_steps")
        blocks.append(
            f"Training began from the weights {plain(without_folders(start['weights']))}."
            + (f" Their policy is held as it is for the first {held:,} steps." if held else "")
        )
    return [block for block in blocks if block]


def _layers(network: dict[str, Any]) -> Table:
    """Where a network branches, its rows are numbered, and each says which ones it reads."""
    inputs = " + ".join(map(str, network["inputs"]))
    rows = [(0, "inputs", "", inputs, "")] if inputs else []
    branches = False
    for number, (name, width, count, *rest) in enumerate(network["layers"], 1):
        sources = rest[0] if rest else []  # Early releases did not record them.
        branches |= sources not in ([], [number - 1])
        read = " and ".join(map(str, sources))
        rows.append((number, name, read, str(width or ""), f"{count:,}" * (count > 0)))
    frame = pd.DataFrame(rows, columns=["Row", "Layer", "Reads", "Outputs", "Parameters"])
    return Table(frame if branches else frame.drop(columns=["Row", "Reads"]))


def _networks(record: dict[str, Any]) -> list[Block]:
    blocks: list[Block] = []
    for network in record.get("networks", []):
        names = network["names"]
        listed = "; ".join(names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"])
        each = "Each has" if len(names) > 1 else "It has"
        is_code = re.search(r"[.\[]", names[0])  # Such as agent.actor, in a user's own program.
        title = plain(listed if is_code else listed[0].upper() + listed[1:])
        blocks.append(f"**{title}.** {each} {network['parameters']:,} parameters.")
        blocks.append(_layers(network))
    if record.get("rebuilt"):
        blocks.append("The run did not record its networks. These are built from its settings.")
    return blocks or ["The run did not record its networks."]


def _settings(run: Run, recipe: Recipe | None, record: dict[str, Any]) -> list[Block]:
    """Those that matter are the algorithm's main ones, and any other that has been changed."""
    if "script" in run.config:
        rows = [(name, shown(value)) for name, value in run.config["constants"].items()]
        table = Table(pd.DataFrame(rows, columns=["Constant", "Value"]))
        return [table if rows else "The code has no constants outside its functions."]
    settings, own = run.config["settings"], record.get("meanings", {})
    main = [*own] if recipe else [x for x in settings if x not in values_of(RunSettings())]
    if recipe:
        usual = values_of(recipe.kind.settings())
        changed = [name for name, x in values_of(recipe.learner).items() if x != usual[name]]
        main += [*recipe.kind.main_settings.split(), *changed]
    unused = _unused(run, recipe, record)
    settings = {name: value for name, value in settings.items() if name not in unused}
    main = [name for name in dict.fromkeys([*main, "envs"]) if name in settings]
    meanings = {
        name: field.meaning for name, field in (recipe.fields if recipe else FIELDS).items()
    }
    frame = pd.DataFrame(
        [
            (name, without_folders(shown(x)), (meanings | own).get(name, ""))
            for name, x in settings.items()
        ],
        index=list(settings),
        columns=["Setting", "Value", "Meaning"],
    )
    return [Table(frame.loc[main]), Table(frame.drop(main), "All the other settings")]


def _training(run: Run) -> list[Block]:
    summary = run.summary
    solve, started = summary.get("solving_episode"), summary.get("episodes_to_solve")
    blocks: list[Block] = [
        run_plots.scores(
            run.episodes, summary.get("solved_at"), solve, started, summary.get("teams")
        ),
        "These scores are from training, with exploration on.",
    ]
    if solve and solve != started:
        blocks[-1] = (
            f"{blocks[-1]} The count of {started:,} episodes includes the {started - solve:,} that "
            "had begun in the other copies of the game and had not ended at the solve. The plot "
            "shows only those that ended."
        )
    if len(tests := run.tests) and "script" in run.config:
        blocks.append(
            f"The code also played {len(tests):,} episodes that it did not learn from, which do "
            f"not count towards a solve. The last of them scored {tests['score'].iloc[-1]:.3g}."
        )
    elif len(tests):
        bands = {
            k: tests[["steps"]].assign(median=tests[x], low=None, high=None)
            for k, x in panels_in(tests, "score").items()
        }
        bands = {
            k: x.assign(arm="this run")[["arm", *x]].astype({"low": float, "high": float})
            for k, x in bands.items()
        }
        blocks.append(
            study_plots.curves(bands, "steps", "Tests during training", summary.get("solved_at"))
        )
    if len(run.updates):
        blocks.append(run_plots.learning(run.updates, panels_of(run.config)))
    return blocks


def _policy_of(run: Run, env: EnvSource | None, model: Model | None) -> tuple[NetworkPolicy, str]:
    """The weights to score, and in words which they are."""
    if "script" in run.config and not (run.folder / "latest.pt").exists():
        raise TennisError(
            "We could not see how the code turns the game's own observation into an action. To "
            "score the agent, give tennis_lab.evaluate a function that does."
        )
    policy = load(run, model=model)
    name = "latest" if policy.source.endswith("latest.pt") else "best"
    policy = dataclasses.replace(policy, source=f"{name}.pt of {run.folder.resolve().name}")
    return policy, f"The {name} weights, from step {policy.origin['steps']:,},"


def _play(run: Run, env: EnvSource | None, model: Model | None) -> list[Block]:
    """A report is still written where the weights cannot be played, and says why."""
    blocks: list[Block] = []
    settings = values_of(RunSettings()) | run.config["settings"]
    try:
        policy, whose = _policy_of(run, env, model)
        opponents = settings["opponents"] and "=".join(
            filter(
                None, [pattern_and_path(settings["opponents"])[0], str(run.folder / OPPONENTS_FILE)]
            )
        )
        episodes = min(settings["scoring_episodes"], 100)
        result = evaluate(policy, env=env, episodes=episodes, opponents=opponents)
        way = "by drawing their actions" if policy.sampled else "without exploration noise"
        blocks.append(f"{whose} played {way}, on seeds that had no part in choosing them.")
        blocks += map(plain, without_folders(str(result)).splitlines())
        blocks.append(
            dataclasses.replace(watch(policy, env=env, seconds=RALLY_SECONDS), caption="")
        )
    except TennisError as error:
        missing = "animation" if blocks else "evaluation"
        blocks.append(f"There is no {missing}. {plain(without_folders(str(error)))}")
    return blocks


def run_report(run: Run, env: EnvSource | None = None, model: Model | None = None) -> Document:
    config, recipe = run.config, _recipe_of(run)
    record = _record_of(run, recipe, env)
    agents = [AgentSpec(*each) for each in record.get("agents", [])]
    engine = f" on the {run.summary['engine']} engine" if "engine" in run.summary else ""
    what = "my own code" if "script" in config else f"the recipe {plain(config['recipe'])}"
    seed = f", with seed {plain(config['seed'])}" * (config["seed"] is not None)
    blocks: list[Block] = [
        f"**{plain(without_folders(run.outcome()))}**",
        f"This is one run of {what}{engine}{seed}. Another seed would give other numbers.",
        *("## The task", task_of(run, agents)),
        *("## The algorithm", *_algorithm(run, recipe, record)),
        *("## The networks", *_networks(record)),
        *("## Hyperparameters", *_settings(run, recipe, record)),
        *("## Training", *_training(run)),
        *("## Evaluation", *_play(run, env, model)),
    ]
    return Document(f"Report of {run.folder.resolve().name}", blocks)
