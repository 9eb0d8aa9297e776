"""Hamiltonian Monte Carlo that learns the geometry of a posterior and straightens it."""

from unfunnel import dynamics, plots, targets
from unfunnel.analysis.conditioning import condition_numbers
from unfunnel.analysis.findings import SamplingWarning
from unfunnel.analysis.generating import generate
from unfunnel.analysis.geometry import geometry
from unfunnel.analysis.verdict import diagnose
from unfunnel.errors import UnfunnelError
from unfunnel.many import sample_many
from unfunnel.marginal import evidence
from unfunnel.models.function import from_function
from unfunnel.models.jax.load import from_jax, from_numpyro
from unfunnel.models.pymc.load import from_bambi, from_pymc
from unfunnel.models.stan.load import from_bridgestan, from_stan
from unfunnel.report.page import write_report
from unfunnel.sampling import resume, sample
from unfunnel.store.files import load, save
from unfunnel.warmup.methods import HMC, NUTS

__all__ = [
    "HMC",
    "NUTS",
    "SamplingWarning",
    "UnfunnelError",
    "condition_numbers",
    "diagnose",
    "dynamics",
    "evidence",
    "from_bambi",
    "from_bridgestan",
    "from_function",
    "from_jax",
    "from_numpyro",
    "from_pymc",
    "from_stan",
    "generate",
    "geometry",
    "load",
    "plots",
    "resume",
    "sample",
    "sample_many",
    "save",
    "targets",
    "write_report",
]
