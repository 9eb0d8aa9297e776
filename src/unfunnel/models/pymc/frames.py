"""A Bambi model on other rows.

A new `bambi.Model` would scale its priors, its splines and `scale(x)` to the new rows, so an earlier fit's
coefficients would mean something else in it. Here each term is copied, and only its data are replaced.
"""

from copy import copy
from typing import Any

import formulae
import numpy as np
import pandas as pd

from unfunnel.errors import InputError
from unfunnel.wording import listed


def copied(spec: Any) -> Any:
    """A copy whose terms can be changed, and which shares their arrays."""
    spec = copy(spec)
    spec._components = {name: copy(component) for name, component in spec._components.items()}
    for component in spec.conditional_parameters.values():
        component.terms = {name: _copied_term(term) for name, term in component.terms.items()}
    spec._response_component = copy(spec._response_component)
    spec._response_component.term = _copied_term(spec.response_term)
    return spec


def on_rows(spec: Any, frame: Any) -> tuple[Any, bool]:
    """The built model, and whether `frame` has its response. The predictors keep their old centres."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"`with_data` of a Bambi model needs a DataFrame, not a {type(frame).__name__}.")
    frame, has_response = _checked(spec, frame)
    new = copied(spec)
    new.data, new.center_predictors = frame, False
    try:
        for component in new.conditional_parameters.values():
            for term in (*component.common_terms.values(), *component.offset_terms.values()):
                is_centred = spec.center_predictors and component.intercept_term and term.kind != "offset"
                values = np.reshape(term.term.eval_new_data(frame), (len(frame), *term.shape[1:]))
                term.data = values - (term.data.mean(axis=0) if is_centred else 0)
            if component.hsgp_terms:
                raise ValueError(
                    "PyMC would move the basis of an `hsgp` term to suit them. Use Bambi's `predict`"
                )
            for term in component.group_specific_terms.values():
                _regroup(term, frame, component.design.env)
        _observe(new.response_term, spec.data, frame, component.design.env)
    except (KeyError, TypeError, ValueError) as error:
        reason = str(error).rstrip(".")
        raise InputError(f"The formula cannot be evaluated on the new rows: {reason}.") from error
    new.build()
    return new, has_response


def _copied_term(term: Any) -> Any:
    """Each of Bambi's terms wraps one of the library `formulae`."""
    term = copy(term)
    term.term = copy(term.term)
    return term


def _checked(spec: Any, frame: pd.DataFrame) -> tuple[pd.DataFrame, bool]:
    """The rows that will be used. A response that is left out gets a value, which is then never read."""
    designs = [component.design for component in spec.conditional_parameters.values()]
    used = [name for name in spec.data if any(name in design.model.var_names for design in designs)]
    response = _response_column(spec.response_term.term)
    has_response = response is None or (response in frame and frame[response].notna().any())
    if not has_response:
        is_count = spec.response_term.term.kind == "proportion"
        frame = frame.assign(**{str(response): 0 if is_count else spec.data[response].dropna().iloc[0]})
    if missing := [name for name in used if name not in frame]:
        raise InputError(f"The new rows lack {listed(missing)}, which the formula uses.")
    if spec.dropna:
        frame = frame.dropna(subset=used)
    if gaps := [name for name in used if frame[name].isna().any()]:
        raise InputError(f"The new rows have missing values in {listed(gaps)}. Drop those rows.")
    if len(frame) < 2:
        raise InputError("Bambi builds no model on under two complete rows. For one row, give it twice.")
    return frame[used], bool(has_response)


def _response_column(term: Any) -> str | None:
    """`y` in `y` or `p(y, n)`. Counts give their total and censored values a bound, so must be there."""
    (part,) = term.components
    while part := getattr(part, "call", part):
        if not hasattr(part, "args"):
            return getattr(part, "name", None)
        if getattr(part, "callee", None) in ("c", "counts", "censored"):
            break
        part = part.args[0]
    return None


def _regroup(term: Any, frame: pd.DataFrame, env: Any) -> None:
    """The groups become those of the new rows, in the order that Bambi would give them."""
    inner = term.term
    (fresh,) = formulae.design_matrices(f"(1|{inner.factor.name})", frame, env=env).group.terms.values()
    shape = (len(frame), *inner.expr.data.shape[1:])
    inner.expr, inner.factor, inner.groups = copy(inner.expr), fresh.factor, fresh.groups
    inner.expr.data = np.reshape(inner.expr.eval_new_data(frame), shape)
    term.group_index = fresh.factor.data.argmax(axis=1)
    predictors = inner.expr.data.reshape(len(frame), -1)
    term.data = formulae.utils.row_khatri_rao_sparse(predictors, term.group_index, len(fresh.groups))


def _observe(response: Any, old: pd.DataFrame, frame: pd.DataFrame, env: Any) -> None:
    """The response is evaluated behind the old rows, so that its categories stay as they were."""
    term, levels = response.term, response.term.levels
    old = old[[name for name in frame if name in term.var_names]].dropna()
    for name in old.select_dtypes("category"):
        frame = frame.astype({name: old[name].dtype})
    both = pd.concat([old, frame[old.columns]], ignore_index=True)
    term.components = list(map(copy, term.components))
    if both.notna().all(axis=None):
        term.set_type(both, env)
        term.set_data(True)
    if both.isna().any(axis=None) or term.levels != levels:
        raise ValueError(f"the response `{term.name}` has a category that the model lacks")
    term.data = term.data[len(old) :]
