"""What is said of a Stan program that is mistaken, that stanli cannot run, or that prints."""

import warnings

import pytest

import unfunnel as uf

HEAD = """data { int N; array[N] int g; vector[N] y; }
/* Two lines;
   of comment { */
parameters { vector[2] a; }
"""
DATA = {"N": 5, "g": [1, 2, 0, 1, 2], "y": [1, 2, 3, 4, 5]}

pytestmark = pytest.mark.filterwarnings("ignore::unfunnel.SamplingWarning")


def failure_of(code, data=DATA, **keywords):
    with pytest.raises(uf.UnfunnelError) as caught:
        uf.sample(uf.from_stan(code=code, data=data), seed=1, **keywords)
    return str(caught.value)


@pytest.mark.parametrize("init", [None, {"a": [0, 0]}])
def test_a_mismatch_of_sizes_is_a_fault_with_stans_reason(init):
    message = failure_of(HEAD + "model {\n a ~ normal(0, 1);\n y ~ normal(a, 1);\n target += 1; }", init=init)
    assert "line 7, `y ~ normal(a, 1);`" in message and "must be the same size" in message
    assert "init" not in message and "bounds" not in message


def test_a_failure_that_moves_with_the_parameters_suggests_bounds():
    message = failure_of(HEAD + "model { y ~ normal(0, a[1] - 100); }")
    assert "Scale parameter" in message and "`init`" in message


@pytest.mark.parametrize(
    "block",
    [
        "model {\n y ~ normal(a[g], 1);\n }",
        "model { vector[N] m = y;\n for (n in 1:N) m[n] += a[g[n]];\n y ~ normal(m, 1); }",
        "transformed parameters {\n vector[N] m = a[g];\n }",
        "generated quantities { vector[N] z;\n for (n in 1:N) z[n] = normal_rng(a[g[n]], 1);\n }",
    ],
)
@pytest.mark.parametrize("index", [0, 3])
def test_an_index_out_of_range_names_the_entry_and_the_line(block, index):
    message = failure_of(HEAD + block, DATA | {"g": [1, 2, index, 1, 2]})
    assert f"`g[3]` is {index}" in message and "line 6," in message and "BridgeStan" not in message


def test_a_reject_in_transformed_data_is_not_blamed_on_stanli():
    message = failure_of('transformed data { reject("unsupported function"); } parameters { real a; }')
    assert "line 1" in message and "unsupported function" in message and "BridgeStan" not in message


def test_integer_division_is_warned_of_and_no_other():
    code = """model { // 1 / 2
      a ~ normal(a[1] * N / 2, 1.0 / N + N / 2.0 + N %/% 2 + y[1] / N + 1e0 / 2);
      target += (N + 1) / g[1] * a[1];
    }"""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        uf.from_stan(code=HEAD + code, data=DATA)
    (warning,) = caught
    assert "divides integers at line 7, `target += (N + 1) / g[1] * a[1];`" in str(warning.message)
    assert warning.filename == __file__


@pytest.mark.parametrize("declaration", ["", "real b = a;"])
def test_each_print_is_shown_a_bounded_number_of_times(declaration, capsys):
    code = f"""transformed data {{ print("set up"); }} parameters {{ real a; }}
    model {{ print("density at ", a); a ~ normal(0, 1); }}
    generated quantities {{ {declaration} print("drew {{", [a, a], "}}"); }}"""
    model = uf.from_stan(code=code)
    assert capsys.readouterr().out == "set up\n"
    for _ in range(2):
        uf.sample(model, 100, seed=1, cores=1)
        shown = capsys.readouterr().out
        assert [shown.count(words) for words in ("set up", "density at", "drew {", "not shown")] == [
            0,
            20,
            20,
            2,
        ]


@pytest.mark.parametrize(
    ("statement", "entry", "words"),
    [("target += -dot_self(a[1] * y);", float("nan"), "`y[2]` is nan"), ("y ~ lognormal(a[1], 1);", 0, "")],
)
def test_a_density_that_is_never_finite_names_its_line(statement, entry, words):
    code = HEAD + f"model {{\n a ~ normal(0, 1);\n {statement}\n target += 1; }}"
    message = failure_of(code, DATA | {"y": [1, entry, 3, 4, 5]})
    assert f"line 7, `{statement}`" in message and words in message


def test_a_generated_quantity_of_the_wrong_size_is_refused():
    message = failure_of(HEAD + "generated quantities { array[N] real z = normal_rng(a, 1); }")
    assert "`z` with a size of 5" in message and "of size 2" in message


@pytest.mark.parametrize(
    "code",
    [
        "parameters { row_stochastic_matrix[2, 3] m; }",
        "parameters { column_stochastic_matrix[2, 3] m; }",
        'parameters { real a; } model { if (a > 1) fatal_error("far"); }',
    ],
)
def test_what_else_the_manual_says_stanli_cannot_run(code):
    assert "BridgeStan" in failure_of(code)


@pytest.mark.parametrize("heading", ["", "if (N > 1) {\n", "for (n in {1, 2})\n"])
def test_a_statement_over_several_lines_is_quoted_whole(heading):
    statement = """target += log_diff_exp(
      normal_lcdf(-9 | a[1], 1),  // the wrong way round
      normal_lcdf(9 | a[1], sum({1.0}))
    );"""
    message = failure_of(HEAD + "model {\n" + heading + statement + "}" * (1 + heading.endswith("{\n")))
    quote = "target += log_diff_exp( normal_lcdf(-9 | a[1], 1), normal_lcdf(9 | a[1], sum({1.0})) );"
    assert f"line {6 + bool(heading)}, `{quote}`" in message


def test_a_fault_after_a_supplied_function_has_its_own_line():
    message = failure_of(HEAD + "model {\n a ~ normal(int_step(y[1]), 1);\n y ~ normal(a, 1); }")
    assert "line 7, `y ~ normal(a, 1);`" in message
