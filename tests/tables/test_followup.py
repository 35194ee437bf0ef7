import numpy as np
import pandas as pd
import pytest

import jaxcausal as jc
from jaxcausal.tables.followup.terms import Terms, read_covariates, require_identified
from jaxcausal.tables.formula import Formula

ROLES = {"id": "id", "start": "start", "stop": "stop", "event": "died"}


@pytest.fixture
def rows():
    return pd.DataFrame(
        {
            "id": ["b", "a", "a", "c", "c"],
            "start": [0, 0, 0.3, 1, 4],
            "stop": [2, 0.1 + 0.2, 5, 3, 6],
            "died": [1, 0, 1, 0, 0],
            "x": [1.0, 2, 4, 8, 3],
            "arm": ["u", "v", "v", "w", "w"],
        }
    )


def test_rows_are_sorted_and_rounding_is_no_overlap(rows):
    before = rows.copy()
    followup = jc.FollowUp(rows, **ROLES)
    pd.testing.assert_frame_equal(rows, before)
    assert followup.ids.tolist() == ["a", "b", "c"]
    assert followup.table.index.tolist() == [1, 2, 0, 3, 4]
    assert followup.start[1] == followup.stop[0]
    assert followup.last.tolist() == [False, True, True, False, True]
    assert "3 people in 5 rows" in repr(followup)


def test_rows_that_add_nothing_are_set_aside(rows):
    extra = pd.DataFrame(
        {"id": ["a", None], "start": [5, None], "stop": [5, None], "died": [0, None]}, [7, 8]
    )
    followup = jc.FollowUp(pd.concat([rows, extra]), **ROLES)
    assert followup.set_aside["reason"].to_dict() == {7: "no time at risk", 8: "blank row"}
    assert len(followup.table) == 5


@pytest.mark.parametrize(
    ("row", "column", "value", "words"),
    [
        (4, "start", 2.5, "'start', person 'c' in .2.5, 6.*overlaps"),
        (4, "stop", 3.5, "'stop', person 'c'.*reversed"),
        (3, "died", 1, "'died', person 'c' in .1, 3.*before the person's last row"),
        (0, "stop", 0, "'died', person 'b'.*zero length"),
        (0, "stop", np.nan, "'stop', person 'b'.*empty"),
        (0, "died", np.nan, "'died', person 'b'.*empty"),
        (0, "stop", np.inf, "infinite"),
        (0, "id", None, "the id is empty"),
    ],
)
def test_a_bad_row_is_named(rows, row, column, value, words):
    rows = rows.astype({"died": float})
    rows.loc[row, column] = value
    with pytest.raises(jc.DataError, match=words):
        jc.FollowUp(rows, **ROLES)


def test_events_coded_1_and_2_are_refused(rows):
    with pytest.raises(jc.DataError, match="coded 1 and 2"):
        jc.FollowUp(rows.assign(died=rows["died"] + 1), **ROLES)


def test_any_row_marks_a_person_as_lost(rows):
    followup = jc.FollowUp(rows.assign(gone=[0, None, 0, 1, 0]), **ROLES, lost="gone")
    assert followup.lost.tolist() == [False, False, True]


@pytest.fixture
def visits():
    return pd.DataFrame(
        {"id": [2, 1, 1, 2, 3, 3], "age": [61, 50, 60.5, 40, 45, 52], "bmi": [1.0, 2, 3, 4, 5, 6]}
    )


@pytest.fixture
def people():
    return pd.DataFrame(
        {"id": [3, 1, 2], "left": [52, 75, 65], "died": [True, False, True], "sex": list("fmf")}
    )


def from_visits(visits, people, **options):
    return jc.FollowUp.from_visits(
        visits, people, id="id", time="age", exit="left", event="died", **options
    )


def test_visits_become_intervals_and_missed_rounds_become_gaps(visits, people):
    followup = from_visits(visits, people, rounds=[10, 20], tolerance=1)
    np.testing.assert_array_equal(
        followup.table[["id", "age", "left", "died", "bmi"]],
        [
            [1, 50, 60.5, 0, 2],
            [1, 60.5, 70, 0, 3],
            [1, 70, 75, 0, np.nan],
            [2, 40, 50, 0, 4],
            [2, 50, 61, 0, np.nan],
            [2, 61, 65, 1, 1],
            [3, 45, 52, 1, 5],
        ],
    )
    assert "".join(followup.table["sex"]) == "mmmffff"
    assert followup.set_aside["age"].tolist() == [52]
    assert len(from_visits(visits, people, rounds=[]).table) == 5


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda people: people.iloc[:2], "person 2: the person has visits, but no row"),
        (lambda people: people.iloc[[0, 1, 2, 2]], "this person twice"),
        (lambda people: pd.concat([people, people.iloc[:1].assign(id=9)]), "person 9.*no visit"),
        (lambda people: people.assign(left=55), "'left', person 1 at age 60.5.*before this visit"),
        (lambda people: people.assign(bmi=1), r"Both tables have the columns \['bmi'\]"),
        (lambda people: people.assign(died=[1, 2, 2]), "coded 1 and 2"),
        (lambda people: people.assign(died=[1, None, 0]), "'died', person 1.*empty"),
    ],
)
def test_tables_that_do_not_match_are_refused(visits, people, edit, words):
    with pytest.raises(jc.DataError, match=words):
        from_visits(visits, edit(people), rounds=[])


def terms_of(rows, text):
    followup, formula = jc.FollowUp(rows, **ROLES), Formula.parse(text)
    variables, values = read_covariates(followup, [formula])
    terms = Terms.of(formula, variables)
    return terms.labels, terms.checked(values, followup.locate)


def test_terms_keep_their_spelling_and_factors_lose_a_level(rows):
    labels, terms = terms_of(rows, 'I(x**2) + arm + I(arm == "u"):log( x )')
    assert labels == ["I(x**2)", "arm[T.v]", "arm[T.w]", 'I(arm == "u"):log( x )']
    np.testing.assert_array_equal(terms[:3], [[4, 16, 1, 64, 9], [1, 1, 0, 0, 0], [0, 0, 0, 1, 1]])
    assert terms_of(rows, "x:arm")[0] == ["x:arm[u]", "x:arm[v]", "x:arm[w]"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x + one", "'one' is constant"),
        ("x + word", "'word.T.a.' is constant"),
        ("log(x) + x + I(2*x + 1)", r"'I\(2\*x \+ 1\)' is collinear with \['x'\]"),
        ("log(x - 1)", "'log.x - 1.', person 'b'.*not a finite number"),
        ("lag(x)", "'lag.x.' is not allowed here"),
        ("x + died", "'died' is the outcome"),
        ("xx", "Did you mean 'x'"),
    ],
)
def test_bad_terms_are_named(rows, text, words):
    with pytest.raises(ValueError, match=words):
        require_identified(*reversed(terms_of(rows.assign(one=0.1, word="a"), text)))
