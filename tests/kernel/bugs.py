"""Faults to plant in the uncompiled kernel. Each takes pytest's `monkeypatch`."""

import math

from unfunnel.kernel import integrator, nuts, orbit, system, timed
from unfunnel.kernel.integrator import IRREVERSIBLE, TAKEN, Step


def _wrap(monkeypatch, module, name, wrapper):
    real = getattr(module, name)
    monkeypatch.setattr(module, name, lambda *arguments: wrapper(real, *arguments))


def no_reversibility_check(monkeypatch):
    def step(real, *arguments):
        taken = real(*arguments)
        return taken._replace(outcome=TAKEN) if taken.outcome == IRREVERSIBLE else taken

    _wrap(monkeypatch, orbit, "refined_step", step)


def signed_energy_test(monkeypatch):
    """Any fall in energy passes for smooth."""

    def cross(real, whole, settings, source, *rest):
        ending, reached = real(whole, settings._replace(tolerance=math.inf), source, *rest)
        rough = reached - system.energy(source) > settings.tolerance
        return (integrator._ROUGH if rough else ending), reached

    _wrap(monkeypatch, integrator, "_cross", cross)


def proposal_after_a_failed_step(monkeypatch):
    def step(real, whole, settings, work, record, source, target, size):
        taken = real(whole, settings, work, record, source, target, size)
        if taken.outcome == TAKEN:
            return taken
        work.points[target] = work.points[source]
        return Step(TAKEN, 0, system.energy(work.points[source]))

    _wrap(monkeypatch, timed, "recorded_step", step)


def no_metropolis_correction(monkeypatch):
    monkeypatch.setattr(timed, "coin", lambda rng, chance: True)


def dropped_log_jacobian(monkeypatch):
    def forward(real, *arguments):
        real(*arguments)
        return 0.0

    _wrap(monkeypatch, system, "forward", forward)


def equal_selection_weights(monkeypatch):
    def step(real, whole, settings, work, record, *rest):
        return real(whole, settings, work, record, *rest)._replace(energy=record.energy)

    _wrap(monkeypatch, nuts, "recorded_step", step)


def newest_subtree_always_wins(monkeypatch):
    _wrap(monkeypatch, nuts, "_grow_subtree", lambda real, *rest: real(*rest) + 50 * 2 ** rest[3].tree_depth)


def no_u_turn_check_in_subtrees(monkeypatch):
    def join(real, older, newer, seam):
        is_whole_tree = older.ctypes.data == older.base.ctypes.data
        return real(older, newer, seam) or not is_whole_tree

    _wrap(monkeypatch, nuts, "_join", join)


def failed_subtree_kept(monkeypatch):
    """The points before a failed step can still be chosen."""

    def grow(real, whole, settings, work, record, *rest):
        before = record.whole_steps
        added = real(whole, settings, work, record, *rest)
        if math.isnan(added) and record.whole_steps > before + 1:
            work.points[orbit.CURRENT] = work.points[orbit.CANDIDATE]
        return added

    _wrap(monkeypatch, nuts, "_grow_subtree", grow)
