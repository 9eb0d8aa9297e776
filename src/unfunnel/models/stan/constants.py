"""The constants that a Stan program drops, which a marginal likelihood needs."""

import re

from unfunnel.models.stan.source import DENSITY_BLOCKS, Program
from unfunnel.models.stan.syntax import Tilde, as_tilde, replaced, statements, written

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

    def kept(statement: str) -> str:
        statement = _UNNORMALISED.sub(r"_lp\1f", statement)
        if not (tilde := as_tilde(statement)):
            return statement
        kind = "m" if is_discrete(tilde.distribution, program) else "d"
        whole = f"target += {density_call(tilde, f'lp{kind}f')}"
        # Only `~` can truncate, and its truncation drops nothing. So it stays, and gets its constant back.
        return f"{statement}; {whole} - {density_call(tilde, f'lup{kind}f')}" if tilde.truncation else whole

    blocks = {name: program.blocks.get(name, "") for name in ("functions", *DENSITY_BLOCKS[1:])}
    return program.with_blocks(
        {name: written(replaced(statements(text), kept)) for name, text in blocks.items()}
    )


def is_discrete(distribution: str, program: Program) -> bool:
    own = re.search(rf"\b{distribution}_lp([dm])f\s*\(", program.blocks.get("functions", ""))
    return own[1] == "m" if own else bool(_DISCRETE.match(distribution))


def density_call(law: Tilde, suffix: str) -> str:
    arguments = f" | {', '.join(law.arguments)}" if law.arguments else ""
    return f"{law.distribution}_{suffix}({law.outcome}{arguments})"
