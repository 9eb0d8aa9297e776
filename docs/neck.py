"""Make images/neck.png, centred eight schools as two samplers see it: python docs/neck.py"""

import warnings
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import unfunnel as uf

DOCS = Path(__file__).parent
EXAMPLES = DOCS.parent / "examples"
NECK = 0.5
TRUE_SHARE = 0.101  # of tau under NECK, by quadrature


def main() -> None:
    warnings.simplefilter("ignore", uf.SamplingWarning)
    model = uf.from_stan(EXAMPLES / "eight_schools.stan", data=EXAMPLES / "eight_schools.json")
    figure = Figure(figsize=(8.6, 3.7), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    samplers = (("Classical NUTS", uf.NUTS(), "#7b8794"), ("unfunnel", None, "#1f6fb2"))
    for ax, (name, method, colour) in zip(panels, samplers, strict=True):
        fit = uf.sample(model, seed=1, method=method)
        tau, theta = fit.posterior.tau.values, fit.posterior.theta.values[..., 0]
        ax.axhspan(-99, np.log(NECK), color="#fdf3e4", linewidth=0)
        ax.scatter(theta, np.log(tau), s=6, color=colour, alpha=0.35, linewidths=0)
        ax.set_title(name, loc="left", fontweight="bold")
        ax.set_title(
            f"{fit.attrs['n_gradients']:,} gradients", loc="right", fontsize="medium", color="#52606d"
        )
        share = f"tau < {NECK}\n{np.mean(tau < NECK):.3f} of draws\ntruth: {TRUE_SHARE}"
        ax.text(0.97, 0.05, share, transform=ax.transAxes, ha="right", linespacing=1.5)
        ax.set(xlabel="theta[1]", xlim=(-20, 45), ylim=(-7.5, 4))
        ax.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("log tau")
    figure.savefig(DOCS / "images" / "neck.png", dpi=170)


if __name__ == "__main__":
    main()
