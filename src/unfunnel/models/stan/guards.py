"""Programs that stanli would run wrongly and in silence, written so that it runs them right."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from unfunnel.errors import InputError
from unfunnel.models.stan.constants import is_discrete
from unfunnel.models.stan.handles import compile_program
from unfunnel.models.stan.source import OUTPUT_BLOCKS, Program, declared_in, read_program
from unfunnel.models.stan.syntax import Tilde, as_tilde, calls, replaced, simple, split, statements, written


def without_leaks(program: Program) -> Program:
    """The same program, with new names for the locals of transformed data whose names are used again.

    stanli lets such a local outlive its scope, and silently reads it for a later parameter or loop index.
    """
    text = program.blocks.get("transformed data", "")
    declared = {each.name for statement, _ in simple(statements(text)) for each in declared_in(statement)}
    declared -= {each.name for each in program.declarations.get("transformed data", [])}
    later = " ".join(program.blocks.get(name, "") for name in (*OUTPUT_BLOCKS, "model"))
    if not (leaking := declared & set(re.findall(r"\w+", later))):
        return program
    uses = rf'("[^"]*")|\b({"|".join(leaking)})\b(?!\s*\()'
    renamed = re.sub(uses, lambda use: use[1] or f"unfunnel_local_{use[2]}", text)
    return program.with_blocks({"transformed data": renamed})


def drawing_once(program: Program) -> Program:
    """stanli inlines a function by copying its arguments, so `f(dirichlet_rng(a))` would draw anew wherever
    `f` reads one. It never inlines a function that has two forms, so each such `f` gets an unused second."""
    functions, added = program.blocks.get("functions", ""), ""
    drawing = {
        call.name
        for call in calls(" ".join(program.blocks.values()))
        if re.search(r"_rng\s*\(", " ".join(call.arguments))
    }
    for name in sorted(
        drawing
        & {
            next(calls(each.text)).name
            for each in statements(functions)
            if each.body and not each.text.startswith("void")
        }
    ):
        added += f"real {name}(array[,,,,,] {'int' if name.endswith('_lpmf') else 'real'} x) {{ return 0; }}"
    return program.with_blocks({"functions": functions + added}) if added else program


@functools.lru_cache(maxsize=32)
def with_whole_truncations(code: str) -> str:
    """stanli leaves out the constant of `x ~ normal(mu, tau) T[0, ]` where `x` is a vector of parameters,
    though it depends on `mu` and `tau`. So each truncation that is not all of scalars is written out."""
    if not re.search(r"\)\s*T\s*\[", code):
        return code
    program = read_program(code, Path())

    def with_each(replace: Callable[[str], str]) -> str:
        blocks = program.only(("functions", "model"))
        return str(
            program.with_blocks(
                {name: written(replaced(statements(text), replace)) for name, text in blocks.items()}
            )
        )

    def written_out(statement: str) -> str:
        def is_scalar(expression: str) -> bool:
            probe = f"{{ real unfunnel_probe = {expression}; }}"
            with contextlib.suppress(InputError):
                return bool(compile_program(with_each(lambda each: probe if each == statement else each)))
            return False

        if not ((law := as_tilde(statement)) and law.truncation):
            return statement
        long = [each for each in (law.outcome, *law.arguments) if not is_scalar(each)]
        return _truncated(law, long, is_discrete(law.distribution, program)) if long else statement

    return with_each(written_out)


def _truncated(law: Tilde, long: Sequence[str], is_discrete: bool) -> str:
    """`long` are the outcome and arguments that are no scalars."""
    low, high = (bound for _, bound in split(law.truncation.partition("[")[2][:-1], ","))
    least, most = (f"{end if law.outcome in long else ''}({law.outcome})" for end in ("min", "max"))
    outside = " || ".join([f"{least} < ({low})"] * bool(low) + [f"{most} > ({high})"] * bool(high)) or "0"
    arguments = ", ".join(f"({each})[unfunnel_n]" if each in long else each for each in law.arguments)
    below, count = f"({low}) - 1" if is_discrete else low, f"num_elements({long[0]})"

    def tail(suffix: str, bound: str, arguments: str) -> str:
        return f"{law.distribution}_{suffix}({bound}{' | ' * bool(arguments)}{arguments})"

    varies, whole = any(each in long for each in law.arguments), ", ".join(law.arguments)
    if low and high:
        log_mass = f"log_diff_exp({tail('lcdf', high, arguments)}, {tail('lcdf', below, arguments)})"
    else:
        log_mass = tail("lccdf", below, whole) if low else tail("lcdf", high, whole) if high else "0"
    loop = f"for (unfunnel_n in 1:{count})" if low and high and varies else ""
    return (
        f"{law.outcome} ~ {law.distribution}({whole}); if ({outside}) target += negative_infinity(); "
        f"else {loop} target += -{1 if varies else count} * {log_mass}"
    )
