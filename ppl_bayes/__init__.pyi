from .base.cluster import use_cluster as use_cluster
from .base.errors import ImpossibleDataError as ImpossibleDataError
from .base.errors import IntractableModelError as IntractableModelError
from .base.errors import VerificationError as VerificationError
from .checking.calibration.calibrate import calibrate as calibrate
from .checking.calibration.result import Calibration as Calibration
from .checking.compare import compare as compare
from .checking.report import Report as Report
from .checking.verdict import check_draws as check_draws
from .decisions.prediction import Prediction as Prediction
from .decisions.rules import predict as predict
from .decisions.thresholds import Threshold as Threshold
from .decisions.thresholds import best_threshold as best_threshold
from .files.bif import read_bif as read_bif
from .files.saved import load as load
from .files.saved import save as save
from .posterior.hypothesis import Hypothesis as Hypothesis
from .posterior.posterior import Posterior as Posterior
from .posterior.reference import reference_posterior as reference_posterior
from .posterior.solve import exact_posterior as exact_posterior
from .sampling.sample import sample as sample
from .scenarios.catalogue import load_scenario as load_scenario
from .scenarios.scenario import Scenario as Scenario

__version__: str
