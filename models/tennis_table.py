"""Nine days of tennis that no rule fits, and four ways to read them."""

import numpy as np
import pymc as pm

HOT = (1, 1, 1, 0, 1, 0, 0, 0, 0)
PLAY = (1, 1, 0, 1, 1, 0, 0, 0, 1)
COORDS = {"day": ["Cold", "Hot"], "answer": ["No", "Yes"]}


def model(
    hot: tuple[int, ...] = HOT, play: tuple[int, ...] = PLAY, strength: float = 1.0
) -> pm.Model:
    """The lectures' factoring: P(Yes), and P(Hot | answer). `strength` 1 is a uniform prior."""
    with pm.Model(coords=COORDS) as built:
        p_yes = pm.Beta("p_yes", strength, strength)
        p_hot_given = pm.Beta("p_hot_given", strength, strength, dims="answer")
        pm.Bernoulli("play", p_yes, observed=np.array(play))
        pm.Bernoulli("hot", p_hot_given[np.array(play)], observed=np.array(hot))
        p_hot = pm.Deterministic("p_hot", p_hot_given[1] * p_yes + p_hot_given[0] * (1 - p_yes))
        pm.Deterministic("p_yes_given_hot", p_hot_given[1] * p_yes / p_hot)
    return built


def new_day(
    hot: tuple[int, ...] = HOT, play: tuple[int, ...] = PLAY, strength: float = 1.0
) -> pm.Model:
    """The same, with a tenth day that is hot, and whose answer is unknown."""
    with model(hot, play, strength) as built:
        built.add_coord("new_play_states", ["No", "Yes"])
        new_play = pm.Bernoulli("new_play", built["p_yes"])
        pm.Bernoulli("new_hot", built["p_hot_given"][new_play], observed=1)
    return built


def direct(
    hot: tuple[int, ...] = HOT, play: tuple[int, ...] = PLAY, strength: float = 1.0
) -> pm.Model:
    """The prior is put on P(Yes | temperature) itself."""
    with pm.Model(coords=COORDS) as built:
        p_yes_given = pm.Beta("p_yes_given", strength, strength, dims="day")
        pm.Bernoulli("play", p_yes_given[np.array(hot)], observed=np.array(play))
    return built


def noise_free(hot: tuple[int, ...] = HOT, play: tuple[int, ...] = PLAY) -> pm.Model:
    """The temperature decides the answer."""
    with pm.Model(coords=COORDS | {"play_states": ["No", "Yes"]}) as built:
        rule = pm.Bernoulli("rule", 0.5, dims="day")
        pm.Bernoulli("play", rule[np.array(hot)], observed=np.array(play))
    return built
