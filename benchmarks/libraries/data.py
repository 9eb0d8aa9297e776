"""Data for six models, the same in each library. All but the schools (Rubin, 1981) are simulated."""

import numpy as np

HIERARCHICAL = ("eight_schools", "varying_intercepts", "group_rates")
MODELS = (*HIERARCHICAL, "linear_regression", "logistic_regression", "robust_regression")

_rng = np.random.default_rng(1)

SCHOOL_EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
SCHOOL_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

GROUPS = 40
GROUP = np.repeat(np.arange(GROUPS), _rng.integers(1, 12, GROUPS))
DOSE = _rng.normal(size=len(GROUP))
RESPONSE = _rng.normal(_rng.normal(1, 0.3, GROUPS)[GROUP] + 0.5 * DOSE, 1)

TRIALS = _rng.integers(10, 80, GROUPS)
SUCCESSES = _rng.binomial(TRIALS, 1 / (1 + np.exp(-_rng.normal(-1.5, 0.3, GROUPS))))

ROWS, PREDICTORS = 500, 8
# Predictors share a factor and are not centred, as in data that nobody has prepared.
X = _rng.normal(1, 1, (ROWS, 1)) + _rng.normal(size=(ROWS, PREDICTORS))
_signal = 0.5 + X @ _rng.normal(0, 0.5, PREDICTORS)
MEASURED = _rng.normal(_signal, 1)
OUTCOME = (_rng.logistic(_signal) > 0).astype(int)
WITH_OUTLIERS = _signal + _rng.standard_t(3, ROWS)
