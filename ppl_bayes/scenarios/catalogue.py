"""Finds a scenario by name."""

from importlib import import_module
from typing import TYPE_CHECKING

from ppl_bayes.base.arguments import require_choice

if TYPE_CHECKING:
    from ppl_bayes.scenarios.scenario import Scenario

NAMES = (
    "cancer_test",
    "lab_threshold",
    "tennis_concepts",
    "boolean_functions",
    "tennis_table",
    "class_tables",
    "three_hypotheses",
    "gaussian_regression",
    "probability_learner",
    "gibbs_bound",
)


def load_scenario(name: str) -> "Scenario":
    """One of the lectures' scenarios, with its ``variants``, ``model()``, ``claims()`` and ``plot()``.

    Examples
    --------
    >>> scenario = load_scenario("cancer_test")
    >>> scenario.model(prior=0.1).free_RVs
    [cancer]
    """
    require_choice("scenario", name, NAMES)
    scenario: Scenario = import_module(f"ppl_bayes.scenarios.{name}").SCENARIO
    return scenario
