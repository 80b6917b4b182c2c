"""The names that people type for a setting: in any case, with dashes, or as the course has it."""

from collections.abc import Collection, Iterable
from typing import Any

from tennis_lab.errors import SettingsError, suggestion

# Other names that mean exactly one of our settings, from the course's code and other libraries.
SYNONYMS = {
    synonym: name
    for name, synonyms in {
        "discount": "gamma discount_factor discount_rate",
        "soft_update": "tau",
        "actor_lr": "lr_actor actor_learning_rate learning_rate_actor policy_lr",
        "critic_lr": "lr_critic critic_learning_rate learning_rate_critic",
        "lr": "learning_rate",
        "buffer_size": "replay_buffer_size memory_size",
        "batch_size": "minibatch_size",
        "epsilon_start": "eps_start",
        "epsilon_end": "eps_end eps_min epsilon_min",
        "ou_theta": "theta",
        "max_episodes": "n_episodes num_episodes",
        "max_steps": "total_timesteps",
        "episode_steps": "max_t max_episode_steps",
        "envs": "n_envs num_envs",
        "n_steps": "n_step",
        "warmup_steps": "learning_starts",
        "actor_delay": "policy_delay",
        "max_gradient_norm": "max_grad_norm",
        "prioritised": "prioritized",
        "centralised_critic": "centralized_critic",
        "normalise_observations": "normalize_observations",
    }.items()
    for synonym in synonyms.split()
}
# Names whose values would mean something else here, and what to do in their place.
ADVICE = {
    name: advice
    for advice, names in {
        "Use updates_per_step: an update every 4 steps is 0.25.": (
            "update_every learn_every train_freq learn_num num_updates"
        ),
        "The noise's sigma falls from noise_start to noise_end.": "sigma ou_sigma noise_sigma",
        "Use noise_decay_steps, the steps over which the noise falls.": "noise_decay",
        "Use epsilon_decay_steps, the steps over which epsilon falls.": "eps_decay epsilon_decay",
        "Use epsilon_start and epsilon_end.": "epsilon eps",
        "Give every width at once, in actor_hidden and critic_hidden, or for DQN in hidden.": (
            "fc1_units fc2_units fcs1_units hidden hidden_size hidden_layers"
        ),
        "Use actor_lr and critic_lr, or for DQN lr.": "lr actor_lr critic_lr",
        "Use seed, or in a study seeds.": "random_seed seed",
        "Use priority_exponent.": "alpha",
        "Use importance_start.": "beta",
        "There is no weight decay. A subclass of MADDPG can add it.": "weight_decay",
    }.items()
    for name in names.split()
}


def folded(name: str) -> str:
    return str(name).strip().lower().replace("-", "_")


def usual_name(name: str) -> str:
    """One spelling for all those of a setting, for telling whether two are the same."""
    return SYNONYMS.get(folded(name), folded(name))


def find_name(given: str, known: Iterable[str]) -> str | None:
    """A learner that has a setting called gamma or tau keeps that name for it."""
    names = {folded(name): name for name in known}
    return names.get(folded(given)) or names.get(usual_name(given))


def hint(given: str, known: Iterable[str]) -> str:
    return ADVICE.get(usual_name(given)) or suggestion(folded(given), known)


def without_repeats(names: Collection[str], where: str = "") -> None:
    first: dict[str, str] = {}
    for name in names:
        if (earlier := first.setdefault(usual_name(name), name)) != name:
            raise SettingsError(f"{earlier} and {name}{where} are one setting. Give it once.")


def leaving_out(settings: dict[str, Any], others: Iterable[str]) -> dict[str, Any]:
    """The settings that are not among the others, however each is spelt."""
    taken = set(map(usual_name, others))
    return {name: value for name, value in settings.items() if usual_name(name) not in taken}


def overridden(*layers: dict[str, Any]) -> dict[str, Any]:
    """All the layers' settings. Where two name the same one, the later counts."""
    merged: dict[str, Any] = {}
    for layer in layers:
        merged = leaving_out(merged, layer) | layer
    return merged
