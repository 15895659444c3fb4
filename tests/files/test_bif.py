import gzip
import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import ppl_bayes as pb

CELLAR = Path(__file__).parents[2] / "examples" / "cellar.bif"
CLEAN = """network n { }
variable a { type discrete [ 2 ] { True, False }; }
variable b { type discrete [ 3 ] { <5, 5-12, >=12/day }; }
probability ( a ) { table 0.25, 0.75; }
probability ( b | a ) {
  (False) 0.5, 0.25, 0.25;
  (True) 0.1, 0.2, 0.7;
}
"""
JAVA_BAYES = """\ufeff// Bayesian network
network "Dog-Problem" { //2 variables
    property "credal-set constant-density-bounded 1.1" ;
}
probability ( "b" "a" ) { /* the child changes
    slowest */ table 0.1 0.5 0.2 0.25 0.7 0.25 ; }
VARIABLE "a" { type discrete[2] { "True" "False" };
    property "position = (218, 195); {x}" ; }
variable "b" { property weight = None ;
    type discrete[3] { "<5" "5-12" ">=12/day" }; }
probability ( "a" ) { default 2.5e-1 .75 ; }
""".replace("\n", "\r\n")


@pytest.fixture
def read(tmp_path):
    def reader(text, **options):
        (tmp_path / "net.bif").write_bytes(text.encode())
        return pb.read_bif(tmp_path / "net.bif", **options)

    return reader


@pytest.mark.parametrize("text", [CLEAN, JAVA_BAYES])
def test_dialects_give_the_same_network(read, text):
    exact = pb.exact_posterior(read(text, evidence={"b": ">=12/day"}))
    assert_allclose(np.exp(exact.log_evidence), 0.25 * 0.7 + 0.75 * 0.25)
    assert exact.marginal("a")["state"].values.tolist() == ["True", "False"]
    for value in ("True", True, 0):
        assert_allclose(exact.probability({"a": value}), 0.175 / 0.3625)


def test_rows_that_miss_one_by_rounding_are_rescaled(read):
    exact = pb.exact_posterior(read(CLEAN.replace("0.5, 0.25, 0.25", "0.33, 0.33, 0.33")))
    assert_allclose(exact.given({"a": "False"}).marginal("b"), 1 / 3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("  (True) 0.1, 0.2, 0.7;\n", "", "line 5: `b` has no row for a = True"),
        ("0.1, 0.2, 0.7", "0.1, 0.2, 0.5", "line 7: a row of `b` sums to 0.8"),
        ("0.1, 0.2, 0.7", "0.3, 0.7", "line 7: `b` needs 3 numbers here, not 2"),
        ("0.1, 0.2, 0.7", "-0.1, 0.4, 0.7", "line 7: .* negative"),
        ("(True)", "(Maybe)", "line 7: `a` has no state 'Maybe'. Its states are True, False"),
        ("(True)", "(False)", "line 7: `b` has this row twice"),
        ("( a ) { table", "( a | b ) { default", "a cycle: . -> . -> ."),
        ("b | a", "b | c", "line 5: `c` is not declared"),
        ("probability ( a ) { table 0.25, 0.75; }", "", "line 2: `a` has no probability table"),
        ("[ 3 ]", "[ 4 ]", "line 3: `b` should list 4 different states"),
        ("0.25, 0.75;", "0.25, 0.75", "line 4: expected a number or `;`"),
    ],
)
def test_faults_are_named_with_their_line(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(CLEAN.replace(old, new))


def test_unknown_evidence_lists_the_choices(read):
    with pytest.raises(ValueError, match="no node `c`. Its nodes are a, b"):
        read(CLEAN, evidence={"c": 0})
    with pytest.raises(ValueError, match="Its states are True, False"):
        read(CLEAN, evidence={"a": 2})


@given(
    st.integers(0, len(CLEAN) - 1), st.integers(1, 12), st.text('{}()[];,|"/* \n0.ae', max_size=3)
)
def test_a_damaged_file_is_read_or_refused_in_words(tmp_path_factory, start, length, insert):
    path = tmp_path_factory.mktemp("damaged") / "net.bif"
    path.write_text(CLEAN[:start] + insert + CLEAN[start + length :])
    try:
        model = pb.read_bif(path)
    except ValueError as error:
        assert "net.bif, line " in str(error)
    else:
        assert pb.exact_posterior(model).log_evidence == pytest.approx(0, abs=1e-12)


@given(st.integers(0, 10**6), st.booleans())
def test_written_tables_come_back(tmp_path_factory, seed, whole):
    rng = np.random.default_rng(seed)
    table = rng.dirichlet(np.ones(2), (2, 3))
    rows = [f"(s {i}, s {j}) {table[i, j, 0]}, {table[i, j, 1]};" for i, j in np.ndindex(2, 3)]
    body = (
        f"table {' '.join(map(str, table.transpose(2, 0, 1).flat))};"
        if whole
        else "".join(rng.permutation(rows))
    )
    text = f"probability (c | a, b) {{ {body} }} "
    text += "probability (a) { table .5 .5; } probability (b) { table .2 .3 .5; }"
    for name, size in zip("cab", (2, 2, 3)):
        states = ", ".join(f"s {i}" for i in range(size))
        text += f"variable {name} {{ type discrete [{size}] {{ {states} }}; }}"
    path = tmp_path_factory.mktemp("written") / "net.bif"
    path.write_text(text)
    exact = pb.exact_posterior(pb.read_bif(path))
    for i, j in itertools.product(range(2), range(3)):
        assert_allclose(exact.given({"a": f"s {i}", "b": j}).marginal("c"), table[i, j])


def test_draws_from_a_network_with_a_logical_node_agree(seed):
    model = pb.read_bif(CELLAR, evidence={"floor": "damp"})
    pb.check_draws(pb.sample(model, random_seed=seed), model, alpha=1e-4).raise_unless_agrees()


XML = """<?xml version="1.0"?>
<!DOCTYPE BIF [ <!ELEMENT BIF ( NETWORK )*> ]>
<BIF VERSION="0.3"><NETWORK><NAME>n</NAME>
<VARIABLE TYPE="nature"><NAME>a</NAME><OUTCOME>True</OUTCOME><OUTCOME>False</OUTCOME></VARIABLE>
<VARIABLE><NAME> b </NAME><OUTCOME>&lt;5</OUTCOME><OUTCOME>5-12</OUTCOME><OUTCOME>&gt;=12/day</OUTCOME>
</VARIABLE><DEFINITION><FOR>a</FOR><TABLE>0.25 0.75</TABLE></DEFINITION>
<DEFINITION><FOR>b</FOR><GIVEN>a</GIVEN><TABLE>0.1 0.2 0.7
0.5 0.25 0.25</TABLE></DEFINITION>
</NETWORK></BIF>"""


@pytest.mark.parametrize("text", [CLEAN, XML])
def test_compressed_networks_are_read(text, tmp_path):
    (path := tmp_path / "net.bif.gz").write_bytes(gzip.compress(text.encode()))
    assert_allclose(pb.exact_posterior(pb.read_bif(path)).marginal("b"), [0.4, 0.2375, 0.3625])
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match="damaged"):
        pb.read_bif(path)


def test_xmlbif_equals_what_pgmpy_writes(read):
    table = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3))
    with warnings.catch_warnings(action="ignore"):
        from pgmpy.factors.discrete import TabularCPD
        from pgmpy.models import DiscreteBayesianNetwork
        from pgmpy.readwrite import XMLBIFWriter

        network = DiscreteBayesianNetwork([("a", "c"), ("b", "c")])
        network.add_cpds(
            TabularCPD("a", 2, [[0.5], [0.5]]),
            TabularCPD("b", 3, [[0.2], [0.3], [0.5]]),
            TabularCPD("c", 4, table.reshape(6, 4).T, ["a", "b"], [2, 3]),
        )
        text = str(XMLBIFWriter(network))
    exact = pb.exact_posterior(read(text))
    for i, j in np.ndindex(2, 3):
        assert_allclose(exact.given({"a": i, "b": j}).marginal("c"), table[i, j])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (" 0.25</TABLE>", "</TABLE>", "line 7: `b` needs 6 numbers"),
        ("0.75", "most", "line 6: .* not all numbers"),
        ("nature", "decision", "line 4: `a` is a decision node"),
        ("</NETWORK>", "", "line 9: this is not XML"),
    ],
)
def test_faults_of_xmlbif_are_named(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(XML.replace(old, new))


@pytest.mark.parametrize(
    "bins",
    [
        ("(0-20]", "(20-inf)"),
        ("[0, 20)", "[20, 40]"),
        ("x(1)", "x[2]"),
        ("[-1.5_2]", "_2_7]"),
        ("[0_5_", "[5_9]"),
        ("[0_5", "5_9]"),
        ("[1e-3,5]", "(5,Inf]"),
    ],
)
def test_states_may_be_bins(read, bins):
    exact = pb.exact_posterior(read(CLEAN.replace("True", bins[0]).replace("False", bins[1])))
    assert_allclose(exact.given({"a": bins[1]}).marginal("b"), [0.5, 0.25, 0.25])


def test_a_number_that_names_another_state_is_refused(read):
    text = CLEAN.replace("<5, 5-12, >=12/day", "1, 2, 3")
    with pytest.raises(ValueError, match="text '2' for that state, or '3' for that position"):
        read(text, evidence={"b": 2})
    exact = pb.exact_posterior(read(text))
    with pytest.raises(ValueError, match="text '3' for that state"):
        exact.probability({"b": 3})
    assert_allclose(exact.probability({"b": "2"}), 0.2375)


@pytest.mark.parametrize("encoding", ["x-MacRoman", "Shift_JIS"])
def test_a_rare_encoding_is_refused_by_name(read, encoding):
    with pytest.raises(ValueError, match="line 1: its encoding cannot be read"):
        read(f'<?xml version="1.0" encoding="{encoding}"?><BIF></BIF>')


HUGIN = """net { }
node a { states = ("yes" "no"); }
node b { states = ("low" "mid" "high"); }
node c { states = ("off" "on"); }
potential (a) { data = (0.25 0.75); }
potential (b) { data = (0.2 0.3 0.5); }
potential (c | a b) { data = (((0.1 0.9) (0.2 0.8) (0.3 0.7)) ((0.4 0.6) (0.55 0.45) (0.6 0.4))); }
"""
GENIE = """<?xml version="1.0" encoding="UTF-8"?>
<smile version="1.0" id="n" numsamples="1000"><nodes>
<cpt id="a"><state id="yes"/><state id="no"/><probabilities>0.25 0.75</probabilities></cpt>
<cpt id="b"><state id="low"/><state id="mid"/><state id="high"/>
<probabilities>0.2 0.3 0.5</probabilities></cpt>
<cpt id="c"><state id="off"/><state id="on"/><parents>a b</parents>
<probabilities>0.1 0.9 0.2 0.8 0.3 0.7 0.4 0.6 0.55 0.45 0.6 0.4</probabilities></cpt>
</nodes><extensions><genie version="1.0" name="n"></genie></extensions></smile>
"""


@pytest.mark.parametrize("writer", ["Hugin", "GeNIe", "pyAgrum"])
def test_other_programs_formats(tmp_path, monkeypatch, writer):
    (path := tmp_path / "n.NET").write_text(HUGIN)
    if writer == "GeNIe":
        (path := tmp_path / "n.xdsl").write_text(GENIE)
    if writer == "pyAgrum":
        with warnings.catch_warnings(action="ignore"):
            import pyagrum
        (network := pyagrum.BayesNet()).loadNET(str(path))
        network.saveXDSL(str(path := tmp_path / "n.xdsl"))
    joint = pb.exact_posterior(pb.read_bif(path)).marginal(["a", "b", "c"])
    off = np.outer([0.25, 0.75], [0.2, 0.3, 0.5]) * [[0.1, 0.2, 0.3], [0.4, 0.55, 0.6]]
    assert_allclose(joint[..., 0], off, 1e-12)
    assert joint["b_state"].values.tolist() == ["low", "mid", "high"]
    path.write_text(path.read_text().replace("0.25 0.75", "0.25 0.75 0.1"))
    with pytest.raises(ValueError, match=f"{path.name}, (pyAgrum cannot read|line 3: `a` needs 2)"):
        pb.read_bif(path)
    if writer != "GeNIe":
        monkeypatch.setitem(sys.modules, "pyagrum", None)
        with pytest.raises(ValueError, match=r"(Hugin|GeNIe) network .*ppl-bayes\[networks\]"):
            pb.read_bif(path)


def test_genies_other_nodes_are_read_or_named(read):
    node = """<deterministic id="d"><state id="u"/><state id="v"/><parents>a</parents>
    <resultingstates>v u</resultingstates></deterministic></nodes>"""
    text = GENIE.replace("</nodes>", node)
    assert_allclose(pb.exact_posterior(read(text)).marginal("d"), [0.75, 0.25])
    with pytest.raises(ValueError, match="`d` is a noisymax node"):
        read(text.replace("deterministic", "noisymax"))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.bif", CLEAN.replace("False };", 'False }; property "observed True" ;')),
        (
            "n.xdsl",
            GENIE.replace(
                "</nodes>", '</nodes><cases><case><evidence node="a" state="no"/></case></cases>'
            ),
        ),
    ],
    ids=["bif", "xdsl"],
)
def test_stored_evidence_gets_a_notice(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    with pytest.warns(UserWarning, match="stores evidence, which is not applied"):
        assert not pb.read_bif(path).observed_RVs
