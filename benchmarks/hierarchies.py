"""Normal hierarchies, state-space models and processes, whose hyperparameters' marginal is known by
quadrature.

In each, `y` is normal given the hyperparameters, with a covariance that NumPy can write down.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import logsumexp

import unfunnel as uf

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


class Case(NamedTuple):
    """`grids` has each hyperparameter's cell edges. `log_density` takes their values, and includes the
    priors."""

    code: str
    data: dict[str, Any]
    grids: dict[str, np.ndarray]
    log_density: Callable[..., float]

    def model(self) -> Any:
        return uf.from_stan(code=self.code, data=self.data)

    def distribution(self) -> dict[str, np.ndarray]:
        """Each hyperparameter's distribution function at its cell edges."""
        middles = np.meshgrid(*((edges[1:] + edges[:-1]) / 2 for edges in self.grids.values()), indexing="ij")
        widths = np.meshgrid(*map(np.diff, self.grids.values()), indexing="ij")
        logs = self.log_density(*middles) + np.log(widths).sum(axis=0)
        masses = np.exp(logs - logsumexp(logs))
        return {
            name: np.append(
                0, np.moveaxis(masses, axis, 0).reshape(masses.shape[axis], -1).sum(axis=1).cumsum()
            )
            for axis, name in enumerate(self.grids)
        }

    def worst_error(self, fit: Any) -> float:
        """The largest gap between the draws' and the true share below a quantile, in standard errors for an
        ESS of 400."""
        errors = []
        for name, shares in self.distribution().items():
            below = fit["posterior"][name].values.reshape(-1, 1) < np.interp(LEVELS, shares, self.grids[name])
            errors.append(np.abs(below.mean(axis=0) - LEVELS) / np.sqrt(LEVELS * (1 - LEVELS) / 400))
        return float(np.max(errors))


def _scales(low: float, high: float, count: int) -> np.ndarray:
    return np.append(0, np.geomspace(low, high, count))


def _normal(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The log density of independent values along the last axis."""
    return -0.5 * (values**2 / variances + np.log(variances)).sum(axis=-1)


def studies(y: np.ndarray, errors: np.ndarray, mean_sd: float, centred: bool) -> Case:
    effects = "theta ~ normal(mu, tau); y ~ normal(theta, errors);"
    if not centred:
        effects = "theta ~ std_normal(); y ~ normal(mu + tau * theta, errors);"
    code = f"""data {{ int J; vector[J] y; vector[J] errors; real mean_sd; }}
        parameters {{ real mu; real<lower=0> tau; vector[J] theta; }}
        model {{ mu ~ normal(0, mean_sd); tau ~ cauchy(0, 2.5); {effects} }}"""

    def log_density(tau: np.ndarray) -> np.ndarray:
        variances = errors**2 + tau[..., None] ** 2
        precision = (1 / variances).sum(axis=-1) + mean_sd**-2
        mean = ((y / variances).sum(axis=-1) ** 2 / precision - np.log(precision)) / 2
        return _normal(y, variances) + mean - np.log1p((tau / 2.5) ** 2)

    data = {"J": len(y), "y": y, "errors": errors, "mean_sd": mean_sd}
    return Case(code, data, {"tau": _scales(1e-4, 1e3, 2000)}, log_density)


def smooth_trend(y: np.ndarray, centred: bool = True) -> Case:
    """A second-order random walk and noise."""
    count = len(y)
    walk = """h[1] ~ normal(0, 2); h[2] ~ normal(h[1], 1); h[3:] ~ normal(2 * h[2 : N - 1] - h[: N - 2], tau);
        y ~ normal(h, sigma);"""
    if not centred:
        walk = """h ~ std_normal(); vector[N] slope = cumulative_sum(append_row([0, h[2]]', tau * h[3:]));
            y ~ normal(2 * h[1] + cumulative_sum(slope), sigma);"""
    code = f"""data {{ int N; vector[N] y; }}
        parameters {{ real<lower=0> tau; real<lower=0> sigma; vector[N] h; }}
        model {{ [tau, sigma] ~ std_normal(); {walk} }}"""
    ramps = np.maximum(np.arange(count)[:, None] - np.arange(1, count - 1), 0)
    values, axes = np.linalg.eigh(ramps @ ramps.T)
    line, turned = axes.T @ np.column_stack([np.full(count, 2.0), np.arange(count)]), axes.T @ y

    def log_density(tau: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        variances = tau[..., None] ** 2 * np.maximum(values, 0) + sigma[..., None] ** 2
        precision, pull = (
            np.eye(2) + np.einsum("ia,...i,ib->...ab", line, 1 / variances, line),
            (turned / variances) @ line,
        )
        start = (pull * np.linalg.solve(precision, pull[..., None])[..., 0]).sum(axis=-1) - np.linalg.slogdet(
            precision
        )[1]
        return _normal(turned, variances) + (start - tau**2 - sigma**2) / 2

    return Case(
        code,
        {"N": count, "y": y},
        {"tau": _scales(1e-5, 4, 250), "sigma": _scales(0.01, 4, 250)},
        log_density,
    )


def _along_correlations(y: np.ndarray, matrix: Callable[[float], np.ndarray]) -> Callable[..., np.ndarray]:
    """The log density of a scale `tau` times a process that the first hyperparameter shapes, and noise."""

    def log_density(shape: np.ndarray, tau: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        logs = []
        for value in shape[:, 0, 0]:
            values, axes = np.linalg.eigh(matrix(value))
            logs.append(
                _normal(axes.T @ y, tau[0, ..., None] ** 2 * np.maximum(values, 0) + sigma[0, ..., None] ** 2)
            )
        return np.array(logs) - (tau**2 + sigma**2) / 2

    return log_density


def autoregression(y: np.ndarray, centred: bool = True) -> Case:
    series = """h[1] ~ normal(0, tau / sqrt(1 - phi^2)); h[2:] ~ normal(phi * h[: N - 1], tau); y ~ normal(h,
    sigma);"""
    if not centred:
        series = """vector[N] x = tau * h; x[1] /= sqrt(1 - phi^2); for (n in 2:N) x[n] += phi * x[n - 1];
            h ~ std_normal(); y ~ normal(x, sigma);"""
    code = f"""data {{ int N; vector[N] y; }}
        parameters {{ real<lower=-1, upper=1> phi; real<lower=0> tau; real<lower=0> sigma; vector[N] h; }}
        model {{ {series} [tau, sigma] ~ std_normal(); }}"""
    log_density = _along_correlations(y, lambda phi: toeplitz(phi ** np.arange(len(y))) / (1 - phi**2))
    grids = {
        "phi": np.tanh(np.linspace(-5, 5, 90)),
        "tau": _scales(0.003, 3, 70),
        "sigma": _scales(0.02, 3, 90),
    }
    return Case(code, {"N": len(y), "y": y}, grids, log_density)


def process(y: np.ndarray, basis: int = 20) -> Case:
    """A Gaussian process in a basis of sines, with a length scale, and noise."""
    frequencies = np.arange(1, basis + 1) * np.pi / 3
    sines = np.sin(np.outer(np.linspace(0.5, 2.5, len(y)), frequencies))
    code = """data { int N; int M; vector[N] y; matrix[N, M] X; vector[M] w; }
        parameters { real<lower=0> rho; real<lower=0> tau; real<lower=0> sigma; vector[M] z; }
        model {
          rho ~ lognormal(-1.5, 0.7); [tau, sigma] ~ std_normal(); z ~ std_normal();
          y ~ normal(X * (tau * sqrt(rho) * exp(-square(rho * w) / 4) .* z), sigma);
        }"""
    likelihood = _along_correlations(
        y, lambda rho: sines * rho * np.exp(-((rho * frequencies) ** 2) / 2) @ sines.T
    )

    def log_density(rho: np.ndarray, tau: np.ndarray, sigma: np.ndarray) -> np.ndarray:
        return likelihood(rho, tau, sigma) + stats.lognorm(0.7, scale=np.exp(-1.5)).logpdf(rho)

    grids = {"rho": _scales(0.01, 5, 90), "tau": _scales(0.02, 5, 60), "sigma": _scales(0.05, 3, 100)}
    return Case(code, {"N": len(y), "M": basis, "y": y, "X": sines, "w": frequencies}, grids, log_density)


def _noise(seed: int, count: int) -> np.ndarray:
    return np.random.default_rng(seed).normal(size=count)


def _two_precisions(centred: bool, count: int = 10, fine: float = 0.05, spread: float = 3.1) -> Case:
    quantiles = stats.norm.ppf((np.arange(count) + 0.5) / count)
    return studies(np.outer([fine, spread], quantiles).ravel(), np.repeat([fine, 1.0], count), 5.0, centred)


def _two_waves(size: float, noise: np.ndarray, centred: bool = True) -> Case:
    time = np.arange(len(noise))
    return smooth_trend(np.sin(time / 25) + size * np.sin(2 * np.pi * time / 12) + 0.35 * noise, centred)


def _two_signs(size: float, noise: np.ndarray, centred: bool = True) -> Case:
    time = np.arange(len(noise))
    return autoregression(
        0.6 * np.sqrt(2) * np.sin(2 * np.pi * time / 50) + size * (-1.0) ** time + noise / 2, centred
    )


#: Each has two modes that hold mass.
BIMODAL = {
    "meta_analysis": lambda: _two_precisions(True),
    "noncentred_meta_analysis": lambda: _two_precisions(False),
    "prior_in_conflict": lambda: studies(12.5 + 1.1 * _noise(0, 30), np.ones(30), 1.0, True),
    "two_waves": lambda: _two_waves(0.63, _noise(3, 120)),
    "two_signs": lambda: _two_signs(0.46, _noise(2, 100)),
}


def generated(seed: int) -> tuple[str, Case]:
    """A random case and its kind. The ranges lie around those at which a second mode appears."""
    rng = np.random.default_rng(seed)
    centred, count, unit = bool(rng.integers(2)), int(rng.integers(6, 40)), rng.uniform(-1, 1)
    noise = rng.normal(size=3 * count + 30)
    time = np.linspace(0, 1, len(noise))
    kinds = {
        "groups": lambda: studies(
            rng.normal(0, np.hypot(1, np.exp(2 * unit)), count), np.ones(count), 5.0, centred
        ),
        "precisions": lambda: _two_precisions(
            centred, count // 3 + 4, np.exp(rng.uniform(-4, -2)), 3.1 + 0.6 * unit
        ),
        "conflict": lambda: studies(
            2.3 * count**0.5 * (1 + unit / 8) + 1.1 * noise[:count], np.ones(count), 1.0, centred
        ),
        "waves": lambda: _two_waves(0.6 + 0.2 * unit, noise, centred),
        "signs": lambda: _two_signs(0.45 + 0.15 * unit, noise, centred),
        "process": lambda: process(np.sin(4 * time) + 0.2 * (1 + unit) * np.sin(30 * time) + 0.4 * noise),
    }
    kind = list(kinds)[seed % len(kinds)]
    return kind, kinds[kind]()
