"""Built-in posteriors with exact answers, for trying the sampler and for testing it."""

from unfunnel.models.targets import TARGETS, eight_schools, funnel, hyperbolic, log_gamma, normal

__all__ = ["TARGETS", "eight_schools", "funnel", "hyperbolic", "log_gamma", "normal"]
