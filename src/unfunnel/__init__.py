"""Hamiltonian Monte Carlo that learns the geometry of a posterior and straightens it."""

from unfunnel import dynamics, plots, targets
from unfunnel.diagnostics.conditioning import condition_numbers
from unfunnel.diagnostics.findings import SamplingWarning
from unfunnel.diagnostics.geometry import geometry
from unfunnel.diagnostics.verdict import diagnose
from unfunnel.errors import UnfunnelError
from unfunnel.files.results import load, save
from unfunnel.models.function import from_function
from unfunnel.models.jax.load import from_jax, from_numpyro
from unfunnel.models.pymc.load import from_bambi, from_pymc
from unfunnel.models.stan.load import from_bridgestan, from_stan
from unfunnel.run.generating import generate
from unfunnel.run.many import sample_many
from unfunnel.run.sampling import resume, sample
from unfunnel.run.weighing import evidence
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
]
