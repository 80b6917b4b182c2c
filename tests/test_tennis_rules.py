"""The rules of Tennis, pinned with numbers worked from docs/games.md."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import tennis_lab
from tennis_lab.envs.tennis import Tennis, physics
from tennis_lab.envs.tennis.features import motion

IDLE = np.zeros((1, 2, 2))
FAR = [[-10, -1.8522, 0, 0]] * 2
HIGH = [5, 8, 0, 9]  # A ball that is out of the way for two seconds.
seeds = st.integers(0, 2**31 - 1)


def court(ball=HIGH, rackets=FAR, last_hitter=None, **options):
    env = Tennis(**options)
    env.place(ball, rackets, last_hitter)
    return env


def frame(step, agent=0):
    return step.last_observations[0, agent, 16:]


def play_out(env):
    total = np.zeros(2)
    while True:
        step = env.step(IDLE)
        total += step.rewards[0]
        if step.ended[0]:
            return total.round(3).tolist()


def test_ball_falls_for_five_ticks_a_step():
    assert frame(court([-3, 6, 0, 0]).step(IDLE))[5] == approx(6 - 0.02 * 0.1962 * 15)


def test_ball_speed_is_clipped_before_gravity():
    assert frame(court([-6, 6, 20, -20]).step(IDLE))[4:6] == approx([-5.1, 6 - 0.91962])


def test_racket_geometry():
    corners = [(-0.7393, 0.5787), (-1.3702, -0.3224), (0.1657, -1.3978), (0.7966, -0.4968)]
    assert np.array(physics.RACKET_CORNERS) == approx(np.array(corners), abs=1e-4)


def test_actions_are_clipped_and_point_at_the_net():
    step = court().step([[[5, 0], [0.5, 0]]])
    assert frame(step, 0)[[0, 2]] == approx([-7, 30])
    assert frame(step, 1)[[0, 2]] == approx([-8.5, 15])


def test_rackets_stop_at_floor_wall_and_net():
    env = court(rackets=[[-7, -1.5, 0, 0]] * 2)
    for _ in range(10):
        step = env.step([[[-1, 0], [1, 0]]])
    assert frame(step, 0)[:2] == approx([-10.8998, -1.8522], abs=1e-3)
    assert frame(step, 1)[0] == approx(-0.4)


def test_a_jump_needs_more_than_a_half_and_a_low_racket():
    step = court().step([[[0, 0.51], [0, 0.5]]])
    # It is launched afresh on each of the three ticks that it spends below -1.5.
    assert frame(step, 0)[3] == approx(7 - 3 * 0.1962)
    assert frame(step, 1)[3] == approx(0, abs=1e-3)


def test_observation_stacks_mirrors_and_repeats_racket_velocity():
    env = Tennis()
    first = env.place([3, 6, 2, 0], FAR)[0]
    second = env.step([[[0.1, 1], [0.2, 0]]]).observations[0]
    assert not first[:, :16].any()
    assert not second[:, :8].any()
    assert (second[:, 8:16] == first[:, 16:]).all()
    assert second[:, 20] == approx([3.2, -3.2])
    assert (second[:, 18:20] == second[:, 22:24]).all()


@pytest.mark.parametrize(
    ("ball", "hitter", "rewards"),
    [
        ([-4, -2, 0, 0], "B", [-0.01, 0]),  # The floor: that side loses.
        ([4, -2, 0, 0], "A", [0, -0.01]),
        ([-1, 4, 4, 0], "A", [0.1, -0.01]),  # A crossing pays the last hitter.
        ([1, 4, -4, 0], "B", [-0.01, 0.1]),
        ([-1, 4, 4, 0], None, [0, 0.09]),  # With no hitter, B is paid.
        ([11, 6, 9, 0], "A", [-0.01, 0]),  # A wall: A loses only if A hit last.
        ([-11, 6, -9, 0], None, [0, -0.01]),
        ([-1, -1.8, 9, 0], "B", [0, -0.01]),  # The net, likewise.
        ([1, 8, -9, 8], "B", [-0.01, 0.1]),  # After a crossing A counts as the last hitter.
    ],
)
def test_who_is_paid_and_who_loses(ball, hitter, rewards):
    assert play_out(court(ball, last_hitter=hitter)) == rewards


def test_a_ball_that_dies_on_the_net_pays_b():
    assert play_out(court([0, 0, 0, 0], last_hitter="A")) == [-0.01, 0.1]


def test_a_ball_above_the_line_scores_nothing():
    assert play_out(court([-1, 12, 4, 0], last_hitter="A")) == [0, -0.01]


def test_a_fast_ball_bounces_off_a_racket_and_pushes_it():
    # Head on along the face's normal, 0.05 into it. Both fall alike, so gravity drops out.
    normal = np.array([physics.COS, physics.SIN])
    env = court([*(np.array([-7, 3]) + 0.5 * normal), *(-6 * normal)], [[-7, 3, 0, 0], FAR[1]])
    env.reset()  # One tick.
    ball_speed = (env.courts["ball"][0, 2:] + [0, 0.1962]) @ normal
    assert ball_speed == approx(6 * (4 - 0.75) / (4 + 0.75))
    assert env.courts["last_hitter"][0] == physics.A


def test_a_cut_is_a_truncation_and_leaves_the_ball_in_flight():
    env = court(episode_steps=2)
    assert not env.step(IDLE).ended[0]
    step = env.step(IDLE)
    assert step.truncated.all()
    assert not step.terminated.any()
    assert not step.observations[0, :, :16].any()
    assert step.observations[0, 0, 20] == 5
    assert step.observations[0, 0, 21] == approx(frame(step)[5] + 0.02 * (9 - 11 * 0.1962))


def test_a_point_lost_on_the_last_step_is_an_ending():
    step = court([4, -2.9, 0, 0], episode_steps=1).step(IDLE)
    assert step.terminated.all()
    assert not step.truncated.any()


def test_the_default_limit_is_1001_steps():
    env = court()
    for _ in range(1000):
        env.courts["ball"] = HIGH
        assert not env.step(IDLE).ended[0]
    assert env.step(IDLE).truncated.all()


@given(seeds)
def test_random_play_stays_lawful(seed):
    env, rng = Tennis(16, seed), np.random.default_rng(seed)
    env.reset()
    heights = [6 - 0.02 * 0.1962 * n * (n + 1) / 2 for n in range(1, 6)]
    for _ in range(60):
        step = env.step(rng.standard_normal((16, 2, 2)))
        now = step.observations[..., 16:]
        assert set(step.rewards.astype(float).round(3).flat) <= {0, 0.1, -0.01, 0.09}
        assert (now[..., 0] > -11.6).all() and (now[..., 0] < -0.2).all()
        assert (now[:, 0, 4] == -now[:, 1, 4]).all()
        starts = now[step.ended]
        assert (abs(abs(starts[..., [0, 4]]) - 7) <= 1).all()
        assert (abs(starts[:, 0, 5, None] - heights).min(axis=1) < 1e-5).all()


@given(seeds)
def test_a_court_depends_on_its_own_seed_alone(seed):
    few, many, listed = Tennis(1, seed), Tennis(3, seed), Tennis(2, [seed, 5])
    for actions in np.random.default_rng(seed).standard_normal((40, 3, 2, 2)):
        seen = [env.step(actions[: env.count]).observations for env in (few, many, listed)]
        assert (seen[0][0] == seen[1][0]).all() and (seen[0][0] == seen[2][0]).all()
        assert (seen[1][0] != seen[1][1]).any()


@given(seeds)
def test_state_carries_a_game_to_another_simulator(seed):
    first, second = Tennis(4, seed), Tennis(4, 0)
    actions = np.random.default_rng(seed).standard_normal((60, 4, 2, 2))
    for each in actions[:20]:
        first.step(each)
    second.load_state_dict(first.state_dict())
    for each in actions[20:]:
        assert (first.step(each).observations == second.step(each).observations).all()


def test_random_play_matches_the_real_builds_figures():
    # The real build: a mean of 0.020, 20.7% above zero, 18.7 steps, and 671 in 1,200 of 14 steps.
    rng = np.random.default_rng(0)
    played = tennis_lab.evaluate(
        lambda seen: rng.standard_normal((len(seen), 2, 2)), episodes=20_000
    )
    episodes = played.episodes
    assert played.mean == approx(0.019, abs=0.0015)
    assert (episodes["score"] > 0).mean() == approx(0.193, abs=0.01)
    assert episodes["steps"].mean() == approx(18.4, abs=0.3)
    counts = 1200 * episodes["steps"].value_counts(normalize=True)[[13, 14, 15, 16]]
    assert counts.tolist() == approx([28, 669, 194, 34], abs=12)


@pytest.mark.parametrize(
    ("actions", "message"),
    [(np.zeros((2, 2)), r"shape \(1, 2, 2\)"), (np.full((1, 2, 2), np.nan), "NaN")],
)
def test_bad_actions_are_refused(actions, message):
    with pytest.raises(ValueError, match=message):
        Tennis().step(actions)


def test_the_motion_code_gives_the_balls_move_once_it_has_been_seen_twice():
    env = Tennis(4)
    first = env.reset().copy()
    second = env.step(np.zeros((4, 2, 2))).observations
    assert not motion(first[0], np)[..., 6:].any()
    coded = motion(second.reshape(8, 24), np).reshape(4, 2, 8)
    assert (coded[..., :5] == second[..., [16, 17, 19, 20, 21]]).all()
    assert (np.sign(coded[..., 5]) == np.sign(second[..., 20] - second[..., 16])).all()
    assert (coded[..., 6:] == second[..., 20:22] - first[..., 20:22]).all()
    assert (coded[..., 7] < 0).all()
