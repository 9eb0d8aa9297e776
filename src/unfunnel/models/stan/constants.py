"""What a marginal likelihood needs of a Stan program: the constants that it drops, and its priors."""

import re

from unfunnel.models.stan.source import DENSITY_BLOCKS, Program
from unfunnel.models.stan.syntax import as_tilde, replaced, simple, statements, written

_DISCRETE = re.compile(
    r"bernoulli|binomial|beta_binomial|beta_neg_binomial|categorical|dirichlet_multinomial|discrete_range"
    r"|hypergeometric|multinomial|neg_binomial|ordered_|poisson|yule_simon"
)
_UNNORMALISED = re.compile(r"_lup([dm])f\b")


def with_constants(program: Program) -> Program:
    """The same program, but that it keeps its constants. It is this very one if none is dropped.

    stanli settles what to drop as it compiles, so it cannot be asked to keep them.
    """
    if not re.search(r"~|_lup[dm]f\b", program.density_text()):
        return program
    functions = program.blocks.get("functions", "")

    def kept(statement: str) -> str:
        statement = _UNNORMALISED.sub(r"_lp\1f", statement)
        if not (tilde := as_tilde(statement)):
            return statement
        outcome, distribution, arguments, truncation = tilde
        own = re.search(rf"\b{distribution}_lp([dm])f\s*\(", functions)
        kind = own[1] if own else "m" if _DISCRETE.match(distribution) else "d"
        call = f"({outcome} | {', '.join(arguments)})" if arguments else f"({outcome})"
        whole = f"target += {distribution}_lp{kind}f{call}"
        # Only `~` can truncate, and its truncation drops nothing. So it stays, and gets its constant back.
        return f"{statement}; {whole} - {distribution}_lup{kind}f{call}" if truncation else whole

    blocks = {name: program.blocks.get(name, "") for name in ("functions", *DENSITY_BLOCKS[1:])}
    return program.with_blocks(
        {name: written(replaced(statements(text), kept)) for name, text in blocks.items()}
    )


def without_priors(program: Program) -> list[str]:
    """The parameters that no distribution is stated for, directly or through a variable made from them."""
    text = " ; ".join(program.blocks.get(name, "") for name in DENSITY_BLOCKS[1:])
    outcomes = [tilde.outcome for each, _ in simple(statements(text)) if (tilde := as_tilde(each))]
    outcomes += re.findall(r"_lu?p[dm]f\s*\(([^|;]*)", text) + re.findall(r"\w_lp\s*\(([^;]*)", text)
    stated = set(re.findall(r"\w+", " ".join(outcomes)))
    # A term written out by hand may be any parameter's prior.
    terms = [term for term in re.findall(r"\btarget\s*\+=([^;]*)", text) if "|" not in term]
    stated.update(re.findall(r"\w+", " ".join(terms)))
    for name, value in reversed(re.findall(r"(\w+)\s*(?:\[[^;=]*\])?\s*=(?!=)([^;]*)", text)):
        if name in stated:
            stated.update(re.findall(r"\w+", value))
    return [each.name for each in program.declarations.get("parameters", []) if each.name not in stated]
