"""Tables as people save them, the queries on them, and the marks on what a model made up."""

import random
import sqlite3
from contextlib import closing
from threading import Event

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.hosts import NO_TOOLS
from tokenglass.backends.host import ModelHost
from tokenglass.chat.turn import Turn
from tokenglass.core.messages import Document, Message, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.core.sources import Given, Passage
from tokenglass.documents.tables import querying
from tokenglass.documents.tables.database import Database
from tokenglass.documents.tables.finding import tables_in
from tokenglass.documents.tables.mentions import mentions_in
from tokenglass.documents.tables.values import typed
from tokenglass.documents.unfounded import not_in_files

SALES = Document(
    "sales.csv",
    "Region,Sold on,Amount\n"
    + "\n".join(f"{['North', 'South'][n % 2]},2026-0{n % 3 + 1}-05,{n}.50" for n in range(300)),
)


def columns(text, name="a.csv"):
    found = typed(tables_in(Document(name, text))[0])
    return {each.heading: each.values for each in found.columns}, " ".join(found.notes.values())


def ask(sql, document=SALES):
    querier = querying.Querier(lambda *_: sql, False, None, Event())
    return querier.ask(document, tables_in(document)[0], Passage(0, 0, 1), "How much?", [])


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1.234,50 €", "-3,00 €", "1.000 €"], [1234.5, -3, 1000]),
        (["$1,234.50", "($3.00)", "-$1,000"], [1234.5, -3, -1000]),
        (["CHF 1'234.50", "CHF 3.00"], [1234.5, 3]),
        (["1 234,5", "7", "12-", "–"], [1234.5, 7, -12, None]),
        (["7%", "12.5%"], [7, 12.5]),
        (["41:30", "2:15"], [41.5, 2.25]),
        (["01067", "10115"], ["01067", "10115"]),
        (["INV-1", "INV-2"], ["INV-1", "INV-2"]),
        (["03/04/2026", "12/31/2026"], ["2026-03-04", "2026-12-31"]),
        (["03.04.26", "5.4.2026 10:30"], ["2026-04-03", "2026-04-05"]),
        (["4 Mar 2026", "March 5, 2026"], ["2026-03-04", "2026-03-05"]),
    ],
)
def test_cells_become_the_values_that_they_show(cells, values):
    text = "\n".join(["| Item | Value |", *(f"| x | {cell} |" for cell in cells)])
    assert columns(text, "a.xlsx")[0]["Value"] == values


@pytest.mark.parametrize(
    ("cells", "note"),
    [
        (["03/04/2026", "05/06/2026"], "taken as day first"),
        (["5 €", "7 $"], "mixes $, €"),
        (["$1.5M", "$300k"], "mixes $ M, $ k"),
        (["1.5k", "200"], "mixes bare numbers, k"),
        (["1.234", "2.500"], "1.234 is taken as 1234"),
        (["1;50", "2"], "Longer than the header"),
        ([*"12345", "ask Bo"], "such as “ask Bo”, are left out"),
    ],
)
def test_the_user_is_told_of_what_is_in_doubt(cells, note):
    assert note in columns("\n".join(["Item;Value", *(f"x;{cell}" for cell in cells)]))[1]


@pytest.mark.parametrize("seed", range(20))
def test_titles_notes_and_totals_are_no_rows(seed):
    chance = random.Random(seed)
    gap, point = chance.choice([",.", ";,", "\t.", "\t,"])
    label = chance.choice(["Total", "Yhteensä", ""])
    lines, sums = [["Sales 2026"], [], ["Team", "Who", "Sum"]], []
    for team in ("A", "B")[: chance.randint(1, 2)]:
        own = [round(chance.uniform(20, 900), 2) for _ in range(chance.randint(3, 9))]
        lines += [[team, "Ann", f"{each:.2f}"] for each in own] + [[label, "", f"{sum(own):.2f}"]]
        sums += own
    lines += [[label, "", f"{sum(sums):.2f}"], [], ["Source: the ledger"]]
    text = "\n".join(gap.join(cell.replace(".", point) for cell in line) for line in lines)
    assert columns(text)[0]["Sum"] == sums


@pytest.mark.parametrize(
    ("rows", "amounts"),
    [
        (
            "a,x,100/b,x,200/N,Subtotal,300/c,x,5/d,x,70/S,Subtotal,75/All,Total,375",
            [100, 200, 5, 70],
        ),
        ("a,x,50/North total,x,50/c,x,5/d,x,2/South total,x,7/e,x,1", [50, 5, 2, 1]),
        ("a,x,100/b,x,200/c,x,7/Grand total:,x,310", [100, 200, 7]),
        ("All,,600/a,x,100/b,x,200/c,x,300/d,x,0", [100, 200, 300, 0]),
        ("a,x,100/b,x,200/c,x,301/Total,,601/Average,,200.33", [100, 200, 301]),
        ("Shell,x,10/TotalEnergies,,20/Total,x,36/Aral,total,7", [10, 20, 36, 7]),
        ("Ann,x,3/Bo,,/Cy,x,4/Di,,", [3, None, 4, None]),
        ("North/a,x,1/b,x,3/South/c,x,2/Draft", [1, 3, 2]),
        ('a,"x/y",3/5" pipe,x,4/"open,x,5/d,x,6', [3, 4, 5, 6]),
        pytest.param(f"a,{'x' * 200_000},1/b,x,2", [1, 2], id="a long cell"),
    ],
)
def test_every_record_counts_and_nothing_else_does(rows, amounts):
    assert columns(f"Item,Kind,Sum/{rows}".replace("/", "\n"))[0]["Sum"] == amounts


def test_a_record_that_equals_the_sum_before_it_by_chance_is_kept():
    chance = random.Random(1)
    amounts = [chance.randint(-30, 30) for _ in range(2000)]
    lines = (f"a,{'x' * (n % 3 > 0)},{amount}" for n, amount in enumerate(amounts))
    assert columns("\n".join(["Item,Memo,Sum", *lines]))[0]["Sum"] == amounts


def test_a_row_that_is_left_out_or_in_doubt_is_shown():
    notes = columns("Firm,Sum\na,10\nTotal,25\nb,7\nc,1\nAll,43\nSource: the ledger")[1]
    assert all(each in notes for each in ("“Total, 25”", "“All, 43”", "“Source: the ledger”"))


@pytest.mark.parametrize(
    ("name", "lines", "headings"),
    [
        ("a.csv", "Account,123/" * 10 + "Day,Who,Sum/2026-01-01,a,1", ["Day", "Who", "Sum"]),
        ("a.csv", "Who,Note,Note/a,b,c", ["Who", "Note", "Note (2)"]),
        ("a.csv", "Who,2026-01-01,2026-02-01/a,1,2", ["Who", "2026-01-01", "2026-02-01"]),
        ("a.xlsx", "|Sales|Sales|Sales|/|Who|2025|2026|/|a|1|2|", ["Who", "2025", "2026"]),
        ("a.xlsx", "|Who|Sum|Sum|/|Who|2025|2026|/|a|1|2|", ["Who", "Sum 2025", "Sum 2026"]),
    ],
)
def test_the_header_is_found_and_takes_no_record(name, lines, headings):
    found = columns(lines.replace("/", "\n"), name)[0]
    assert [*found] == headings and all(len(each) == 1 for each in found.values())


def test_a_file_without_a_header_keeps_its_first_row():
    assert columns("2026-01-01,a,10\n2026-01-02,b,20")[0]["Column 3"] == [10, 20]


GAPS = Document("a.csv", "Id,Item,State,Rate\n1,a,paid,\n2,b,,1.0845\n" + "3,c,open,2\n" * 8)


@pytest.mark.parametrize(
    ("sql", "outcome"),
    [
        ("SELECT item, rate FROM data ORDER BY rate ASC LIMIT 1", "Item: b; Rate: 1.0845"),
        ("SELECT COUNT(*) FROM data WHERE state != 'open'", "The number of rows: 2"),
        ("SELECT COUNT(*) FROM data WHERE state NOT IN ('open', 'paid')", "The number of rows: 1"),
        ("SELECT COUNT(rate) FROM data", "The number of values of Rate: 9"),
        ("WITH t AS (SELECT * FROM data) SELECT MAX(rate) FROM t", "The highest Rate: 2"),
        ("SELECT id FROM data", "Id: 1"),
        ("select rate from data\nlimit 8", "Rate: empty"),
        ("SELECT SUM(item) FROM data", "The query failed: Item is not a column of numbers."),
        ("SELECT 12345", "The query failed: it doesn't read the table."),
    ],
)
def test_a_result_is_what_its_words_say(sql, outcome):
    assert ask(sql, GAPS).outcome.startswith(outcome)


@pytest.mark.parametrize(
    ("clause", "words"),
    [
        ("WHERE item NOT LIKE '%a%'", "where Item does not contain “a”"),
        ("WHERE rate NOT BETWEEN 1 AND 2", "where Rate is not between 1 and 2"),
        ("ORDER BY rate DESC, item LIMIT 1", "sorted by Rate from high to low, Item, the first 1"),
    ],
)
def test_the_words_keep_negations_and_directions(clause, words):
    assert ask(f"SELECT item FROM data {clause}", GAPS).words == f"Item, {words}"


def test_the_dash_of_a_range_is_no_minus():
    database = Database(tables_in(SALES)[0])
    assert mentions_in("Amounts of 10-20, or -5?", database, None).numbers == ["10", "20", "-5"]


def test_a_table_that_goes_on_over_pages_is_one():
    pages = [f"[Page {n}]\n| Item | Sum |\n| a | {n} |\n\nReport" for n in (1, 2, 3)]
    text = "\n\n".join(pages)
    (table,) = tables_in(Document("a.pdf", text, tuple(map(text.index, pages))))
    assert [*table.rows()] == [["a", "1"], ["a", "2"], ["a", "3"]]


CELL = st.text(st.characters(exclude_characters="|\n\r", exclude_categories=["Cs"]), max_size=12)


@given(st.lists(CELL | st.sampled_from(["order", "null", 'x"); DROP TABLE data;--']), max_size=5))
def test_any_headings_give_columns_that_a_query_can_name(headings):
    head = " | ".join(
        f"{each}" for each in ["Item", "Name", "Kind", "Who", "Why", "How", *headings]
    )
    text = f"| {head} |\n| {' | '.join(str(n) for n in range(1, len(headings) + 7))} |"
    database = Database(tables_in(Document("a.md", text))[0])
    with closing(sqlite3.connect(":memory:")) as copy:
        copy.deserialize(database.image)
        names = ", ".join(each.name for each in database.fields)
        rows = copy.execute(f"SELECT {names} FROM data").fetchall()
    assert rows == [tuple(range(1, len(headings) + 7))]


def test_a_query_is_shown_in_words_with_its_result():
    query = ask("SELECT SUM(amount) FROM data WHERE region = 'north' AND sold_on LIKE '2026-01%';")
    assert query.words == (
        "The total of Amount, where Region is “north” and Sold on is in January 2026"
    )
    assert (query.result, query.rows) == ("The total of Amount: 7375", 300)


def test_a_long_list_of_numbers_is_added_up_and_a_long_result_says_that_it_is_cut():
    assert ask("SELECT amount FROM data").result == "The total of Amount: 45,000"
    assert ask("SELECT * FROM data").result.endswith("of 300 rows.")


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("DELETE FROM data", "wrote no query"),
        ("SELECT nothing_ FROM data", "no such column"),
        (
            "SELECT * FROM (WITH RECURSIVE n AS (SELECT 1 UNION SELECT 1 FROM n) SELECT * FROM n)",
            "not authorized",
        ),
        ("SELECT load_extension('x')", "not authorized"),
        ("SELECT zeroblob(1e9) || 'a'", "too big"),
        ("SELECT COUNT(*) FROM data a, data b, data c, data d, data e", "too long"),
    ],
)
def test_a_query_that_fails_or_overreaches_is_said_to_have_failed(monkeypatch, sql, cause):
    monkeypatch.setattr(querying, "PATIENCE_S", 1)
    query = ask(sql)
    assert cause in query.outcome and "Nothing was computed" in query.outcome and not query.result


def test_a_real_model_is_held_to_a_query_that_runs_and_keeps_the_filter(smol_folder):
    host, options = ModelHost(), ModelOptions(model=str(smol_folder), device="cpu")
    asked = Message("user", make_parts("What is the total amount in the South?", others=[SALES]))
    with host.running():
        request = Request((asked,), Decoding(greedy=True, max_tokens=4))
        query = Turn(host, options, request, NO_TOOLS, bool).run().given.query
    assert "WHERE region = 'South'" in query.sql and query.result and query.rows == 300


@pytest.mark.parametrize(
    ("reply", "marked"),
    [
        ("It was built by Ansel Thorbeck in 1868 for 12,500.40 euros.", []),
        ("It was built in 1868 for about 12.500,4 euros, or 12500.", []),
        ("It was built by Ida Voss in 1886.", ["Ida Voss", "1886"]),
        ("1. It cost 25,000.\n2. Thorbeck's lamp is in `line 7`.", ["25,000"]),
        ("It has 42 steps, as you say.", []),
        ("Der Leuchtturm wurde damals von einem Mann gebaut, und zwar 1869.", ["1869"]),
    ],
)
def test_numbers_and_names_that_the_model_was_not_given_are_marked(reply, marked):
    shown = "The lamp was built by Ansel Thorbeck in 1868, and it cost him €12,500.40."
    document = Document("a.txt", f"{shown} Ida Voss came in 1886.")
    chat = [Message("user", make_parts("Has it 42 steps?", others=[document]))]
    found = not_in_files(reply, chat, [Given("passages", (Passage(0, 0, len(shown)),))])
    assert [reply[start:end] for start, end in found] == marked
