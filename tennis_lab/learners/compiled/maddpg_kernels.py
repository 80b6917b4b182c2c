"""MADDPG's update, differentiated by hand and compiled.

A "table" is a batch laid out (feature, sample): every agent's normalised observation, then every
agent's action.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from tennis_lab.compiling import jit
from tennis_lab.learners.compiled.network_kernels import (
    GRADIENT,
    ONLINE,
    TARGET,
    Array,
    Networks,
    adam,
    backward,
    forward,
    input_gradients,
    move_targets,
    part_of,
)

LEAST_LOGIT = np.float32(-40)  # Below the largest. Smaller shares would be slow, denormal numbers.


class CompiledAgent(NamedTuple):
    """Each of the `rows` is (feature, member): where in a table a member finds that feature."""

    members: Array
    actor: Networks
    critics: Networks
    actor_rows: Array
    action_rows: Array
    critic_rows: Array
    observed: int  # How many of a critic's inputs are observations. Its own action comes next.
    discrete: bool
    soft: bool  # Whether discrete actions are soft.


class Outcomes(NamedTuple):
    """The rest of a batch, each (sample, agent)."""

    rewards: Array
    discounts: Array
    weights: Array


class Turn(NamedTuple):
    """For some of the members that share networks: their `share` of the gradient joins `sums`."""

    sums: Array  # Empty where all go at once.
    share: float
    is_last: bool


@register_jitable
def _descend(networks: Networks, turn: Turn, rate: float, max_norm: float) -> None:
    gradients, sums, share = (
        networks.numbers[GRADIENT].reshape(-1),
        turn.sums,
        np.float32(turn.share),
    )
    for index in range(len(gradients) if len(sums) else 0):
        sums[index] += share * gradients[index]
    if turn.is_last:
        for index in range(len(gradients) if len(sums) else 0):
            gradients[index] = sums[index]
        adam(networks, rate, max_norm)


@jit
def make_table(observations: Array, mean: Array, scale: Array, actions: Array) -> Array:
    samples, agents, width = observations.shape
    table = np.empty((agents * (width + actions.shape[2]), samples), np.float32)
    for agent in range(agents):
        for column in range(width):
            row, centre, factor = agent * width + column, mean[agent, column], scale[agent, column]
            for sample in range(samples):
                table[row, sample] = (observations[sample, agent, column] - centre) * factor
        for column in range(actions.shape[2]):
            row = agents * width + agent * actions.shape[2] + column
            for sample in range(samples):
                table[row, sample] = actions[sample, agent, column]
    return table


@jit
def within_bounds(actions: Array, mask: Array) -> Array:
    """As `MADDPG.playable`. A NaN stays one, so that divergence is noticed."""
    bounded = np.empty_like(actions)
    for env, agent, column in np.ndindex(actions.shape):
        action = actions[env, agent, column]
        clipped = -1 if action < -1 else 1 if action > 1 else action
        bounded[env, agent, column] = clipped * mask[agent, column]
    return bounded


@register_jitable
def _inputs(table: Array, rows: Array) -> Array:
    """A network's input, with the members' samples side by side."""
    (features, members), samples = rows.shape, table.shape[1]
    inputs = np.empty((features, members, samples), np.float32)
    for feature in range(features):
        for member in range(members):
            row = rows[feature, member]
            for sample in range(samples):
                inputs[feature, member, sample] = table[row, sample]
    return inputs.reshape(features, members * samples)


@register_jitable
def _own(values: Array, members: Array) -> Array:
    """The members' columns of a (sample, agent) array, side by side."""
    own = np.empty(len(members) * len(values), np.float32)
    for member in range(len(members)):
        for sample in range(len(values)):
            own[member * len(values) + sample] = values[sample, members[member]]
    return own


@register_jitable
def _run_critic(
    agent: CompiledAgent, version: int, critic: int, inputs: Array
) -> tuple[list[Array], list[Array]]:
    """A critic's traces: of its part that sees only observations, if any, and of the rest."""
    early = [inputs]
    if len(agent.critics.parts) > 2:
        early = forward(part_of(agent.critics, version, critic, 0), inputs[: agent.observed], True)
        inputs = np.concatenate((early[-1], inputs[agent.observed :]))
    last = len(agent.critics.parts) - 2
    return early, forward(part_of(agent.critics, version, critic, last), inputs, True)


@register_jitable(error_model="numpy")
def _softmax(logits: Array) -> Array:
    """Over the first axis, in place."""
    tops, totals = logits[0].copy(), np.zeros(logits.shape[1], np.float32)
    for row in logits:
        for index in range(len(row)):
            tops[index] = max(tops[index], row[index])
    for row in logits:
        for index in range(len(row)):
            row[index] = np.exp(max(row[index] - tops[index], LEAST_LOGIT))
            totals[index] += row[index]
    for row in logits:
        for index in range(len(row)):
            row[index] /= totals[index]
    return logits


@register_jitable
def _squash(agent: CompiledAgent, outputs: Array, gumbel: Array, training: bool) -> Array:
    """As `DiscreteActions.choose`. `gumbel` is (action, sample), for discrete agents alone."""
    if agent.discrete and not training:
        return outputs
    if agent.discrete and agent.soft:
        return _softmax(outputs + gumbel)
    actions = np.zeros_like(outputs)
    for index in range(outputs.shape[1]):
        best = 0
        for action in range(len(outputs)):
            if not agent.discrete:
                actions[action, index] = np.tanh(outputs[action, index])
            elif (
                outputs[action, index] + gumbel[action, index]
                > outputs[best, index] + gumbel[best, index]
            ):
                best = action
        if agent.discrete:
            actions[best, index] = 1
    return actions


@register_jitable
def _back_through_softmax(probabilities: Array, gradients: Array) -> None:
    for index in range(gradients.shape[1]):
        usual = np.float32(0)
        for action in range(len(gradients)):
            usual += probabilities[action, index] * gradients[action, index]
        for action in range(len(gradients)):
            gradients[action, index] = probabilities[action, index] * (
                gradients[action, index] - usual
            )


@jit
def write_actions(
    agent: CompiledAgent, version: int, table: Array, gumbel: Array, training: bool
) -> None:
    """Put into the table what the ONLINE or TARGET actor does with the observations there."""
    inputs, samples = _inputs(table, agent.actor_rows), table.shape[1]
    outputs = forward(part_of(agent.actor, version, 0, 0), inputs, training)[-1]
    actions = _squash(agent, outputs, gumbel, training)
    for action in range(agent.action_rows.shape[0]):
        for member in range(agent.action_rows.shape[1]):
            row = agent.action_rows[action, member]
            for sample in range(samples):
                table[row, sample] = actions[action, member * samples + sample]


@jit
def fit_critics(
    agent: CompiledAgent,
    turn: Turn,
    table: Array,
    next_table: Array,
    batch: Outcomes,
    smooth: bool,
    rate: float,
    max_norm: float,
    td_errors: Array,
) -> float:
    """Take one step down the critics' loss and return it, writing the members' TD errors."""
    critics, members, samples = agent.critics, agent.members, table.shape[1]
    count, last = critics.numbers.shape[1], len(critics.parts) - 2
    next_inputs = _inputs(next_table, agent.critic_rows)
    targets = np.full(next_inputs.shape[1], np.inf, np.float32)
    for critic in range(count):
        values = _run_critic(agent, TARGET, critic, next_inputs)[1][-1]
        for index in range(len(targets)):
            targets[index] = np.minimum(targets[index], values[0, index])
    rewards, discounts = _own(batch.rewards, members), _own(batch.discounts, members)
    weights, inputs = _own(batch.weights, members), _inputs(table, agent.critic_rows)

    loss, terms = 0.0, count * len(targets)
    for critic in range(count):
        early, late = _run_critic(agent, ONLINE, critic, inputs)
        values, gradients = late[-1], np.empty((1, len(targets)), np.float32)
        for index in range(len(targets)):
            error = rewards[index] + discounts[index] * targets[index] - values[0, index]
            if smooth:
                bounded = min(max(error, -1), 1)
                loss += weights[index] * bounded * (error - bounded / 2) / terms
                gradients[0, index] = -weights[index] * bounded / terms
            else:
                loss += weights[index] * error * error / terms
                gradients[0, index] = -2 * weights[index] * error / terms
            if critic == 0:
                td_errors[index % samples, members[index // samples]] = error
        weight_gradients, rest = (
            critics.numbers[GRADIENT, critic],
            part_of(critics, ONLINE, critic, last),
        )
        gradients = backward(rest, late, gradients, weight_gradients)
        if last:
            gradients = input_gradients(rest, gradients, 0, len(early[-1]))
            backward(part_of(critics, ONLINE, critic, 0), early, gradients, weight_gradients)
    _descend(critics, turn, rate, max_norm)
    return loss


@jit
def improve_actor(
    agent: CompiledAgent,
    turn: Turn,
    table: Array,
    batch: Outcomes,
    gumbel: Array,
    penalty: float,
    rate: float,
    max_norm: float,
    soft_update: float,
) -> float:
    """Take one step down the actor's loss and return it. Then move the agent's targets."""
    actor, weights = part_of(agent.actor, ONLINE, 0, 0), _own(batch.weights, agent.members)
    trace = forward(actor, _inputs(table, agent.actor_rows), True)
    before_tanh, inputs = trace[-1], _inputs(table, agent.critic_rows)
    (actions, terms), chosen = before_tanh.shape, _squash(agent, before_tanh, gumbel, True)
    for action in range(actions):
        for index in range(terms):
            inputs[agent.observed + action, index] = chosen[action, index]

    critic_trace = _run_critic(agent, ONLINE, 0, inputs)[1]
    values, value_gradients, loss = critic_trace[-1], np.empty((1, terms), np.float32), 0.0
    for index in range(terms):
        value_gradients[0, index] = -weights[index] / terms
        loss += value_gradients[0, index] * values[0, index]
    critic = part_of(agent.critics, ONLINE, 0, len(agent.critics.parts) - 2)
    hidden_gradients = backward(critic, critic_trace, value_gradients, critic.parameters[:0])
    own_action = len(critic_trace[0]) - len(inputs) + agent.observed
    gradients = input_gradients(critic, hidden_gradients, own_action, actions)
    if agent.discrete:
        _back_through_softmax(chosen if agent.soft else _softmax(before_tanh + gumbel), gradients)

    for action in range(actions):
        for index in range(terms):
            output, squashed = before_tanh[action, index], chosen[action, index]
            pull = penalty * weights[index] * output / (actions * terms)
            loss += pull * output
            steepness = 1 if agent.discrete else 1 - squashed * squashed
            gradients[action, index] = gradients[action, index] * steepness + 2 * pull
    backward(actor, trace, gradients, agent.actor.numbers[GRADIENT, 0])
    _descend(agent.actor, turn, rate, max_norm)
    if turn.is_last:
        move_targets(agent.actor, soft_update)
        move_targets(agent.critics, soft_update)
    return loss
