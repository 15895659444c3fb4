"""The lectures' learners as scikit-learn estimators, and their hypothesis spaces."""

from ppl_bayes.learners.concepts.classifier import ConceptClassifier
from ppl_bayes.learners.concepts.grammar.space import Grammar
from ppl_bayes.learners.concepts.spaces import (
    DNF,
    AllFunctions,
    Conjunctions,
    Disjunctions,
    Intervals,
    Rectangles,
    Thresholds,
)
from ppl_bayes.learners.counting.joint_bayes import JointBayesClassifier
from ppl_bayes.learners.counting.naive_bayes import NaiveBayesClassifier
from ppl_bayes.learners.probability.classifier import ProbabilityClassifier
from ppl_bayes.learners.regression.regressor import GaussianRegressor
from ppl_bayes.learners.trees.classifier import TreeClassifier
from ppl_bayes.learners.trees.tree import Tree

__all__ = [
    "DNF",
    "AllFunctions",
    "ConceptClassifier",
    "Conjunctions",
    "Disjunctions",
    "GaussianRegressor",
    "Grammar",
    "Intervals",
    "JointBayesClassifier",
    "NaiveBayesClassifier",
    "ProbabilityClassifier",
    "Rectangles",
    "Thresholds",
    "Tree",
    "TreeClassifier",
]
