"""How rightly a model answers 90 questions about tables of 300 to 100,000 rows.

python -m tests.bench.tables [--part tuning|held-out] [--model NAME]

The tables are made up, and saved as people save them. The questions are model-labelled, and their
answers are worked out here in Python. Each table's second set was kept out of tuning.
"""

import argparse
import random
import re
import tempfile
from collections import Counter
from datetime import date, timedelta
from pathlib import Path
from statistics import mean, median
from time import perf_counter
from types import SimpleNamespace as Row

import openpyxl

from tests.support.documents import attach
from tests.support.hosts import NO_TOOLS
from tokenglass.backends.host import ModelHost
from tokenglass.chat.turn import Turn
from tokenglass.core.messages import Message, make_parts
from tokenglass.core.requests import Request
from tokenglass.core.settings import Decoding, ModelOptions
from tokenglass.documents.unfounded import not_in_files

chance = random.Random(26)
pick = chance.choice


def day(year, days):
    return date(year, 1, 1) + timedelta(chance.randrange(days))


def best(rows, group, value=lambda row: 1, way=max):
    totals = Counter()
    for row in rows:
        totals[getattr(row, group)] += value(row)
    return way(totals, key=totals.get)


def orders(file):
    products = ["Desk", "Chair", "Lamp", "Shelf", "Sofa", "Mirror"]
    rows = [
        Row(
            id=f"SO-{100000 + n}",
            day=day(2024, 730),
            region=pick(["North", "South", "East", "West"]),
            product=pick(products),
            customer=pick(["Acme", "Birch", "Cobalt", "Dune"]) + pick([" Ltd", " Group", " Labs"]),
            units=chance.randint(1, 20),
            revenue=round(chance.uniform(20, 4000), 2),
            status=pick(["Paid", "Paid", "Open", "Cancelled"]),
        )
        for n in range(100_000)
    ]
    lines = [
        f'{r.id},{r.day:%m/%d/%Y},{r.region},{r.product},{r.customer},{r.units},"${r.revenue:,.2f}",'
        f"{r.status}"
        for r in rows
    ]
    head = "Order,Order Date,Region,Product,Customer,Units,Revenue,Status"
    file.write_text("\r\n".join([head, *lines]), "utf-8-sig")

    def revenue(test):
        return sum(r.revenue for r in rows if test(r))

    return {
        "What is the total revenue?": revenue(bool),
        "How many orders are there?": len(rows),
        "What was the revenue in the West?": revenue(lambda r: r.region == "West"),
        "How many orders were cancelled?": sum(r.status == "Cancelled" for r in rows),
        "How many lamps did we sell?": sum(r.units for r in rows if r.product == "Lamp"),
        "What is the average revenue per order?": mean(r.revenue for r in rows),
        "Which region brought in the most revenue?": best(rows, "region", lambda r: r.revenue),
        "Which product sold the fewest units?": best(rows, "product", lambda r: r.units, min),
        "Total revenue in 2025?": revenue(lambda r: r.day.year == 2025),
        "How much revenue did we make in July 2024?": revenue(
            lambda r: f"{r.day}"[:7] == "2024-07"
        ),
        "What is the status of order SO-154321?": rows[54321].status,
        "Who placed order SO-100777?": rows[777].customer,
        "How much revenue from Birch Labs is still open?": revenue(
            lambda r: (r.customer, r.status) == ("Birch Labs", "Open")
        ),
        "How many orders had more than 15 units?": sum(r.units > 15 for r in rows),
        "How many different customers do we have?": len({r.customer for r in rows}),
        "What did sofas earn in the South?": revenue(
            lambda r: (r.product, r.region) == ("Sofa", "South")
        ),
    }, {
        "How many units have been ordered in all?": sum(r.units for r in rows),
        "What's the revenue from mirrors?": revenue(lambda r: r.product == "Mirror"),
        "Count the open orders in the East.": sum(
            (r.status, r.region) == ("Open", "East") for r in rows
        ),
        "Who is our biggest customer by revenue?": best(rows, "customer", lambda r: r.revenue),
        "Average number of units in a desk order?": mean(
            r.units for r in rows if r.product == "Desk"
        ),
        "How many orders came in during February 2025?": sum(
            f"{r.day}"[:7] == "2025-02" for r in rows
        ),
        "Which product was in SO-199000?": rows[99000].product,
        "How many orders were worth less than $100?": sum(r.revenue < 100 for r in rows),
    }


def expenses(file):
    rows = [
        Row(
            day=day(2026, 365),
            kind=pick(["Miete", "Reise", "Software", "Porto", "Werbung"]),
            person=pick(["Müller", "Schmidt", "Weber", "Öztürk"]),
            sum=round(chance.uniform(3, 2500), 2),
        )
        for _ in range(300)
    ]

    def euros(amount):
        return f"{amount:,.2f} €".translate(str.maketrans(",.", ".,"))

    def spent(test):
        return sum(r.sum for r in rows if test(r))

    lines = [f"{r.day:%d.%m.%Y};{r.kind};{r.person};{euros(r.sum)}" for r in rows]
    head = ["Ausgaben 2026;;;", ";;;", "Datum;Kategorie;Mitarbeiter;Betrag"]
    file.write_text("\n".join([*head, *lines, f"Gesamt;;;{euros(spent(bool))}"]), "utf-8")
    return {
        "Wie hoch sind die Ausgaben insgesamt?": spent(bool),
        "What is the total of all expenses?": spent(bool),
        "Wie viel wurde für Software ausgegeben?": spent(lambda r: r.kind == "Software"),
        "Wie viel hat Weber ausgegeben?": spent(lambda r: r.person == "Weber"),
        "How much did Müller spend?": spent(lambda r: r.person == "Müller"),
        "Was war der höchste Betrag?": max(r.sum for r in rows),
        "Wie viele Ausgaben liegen über 2.000 €?": sum(r.sum > 2000 for r in rows),
        "How much was spent on rent?": spent(lambda r: r.kind == "Miete"),
        "Wie hoch waren die Ausgaben im März 2026?": spent(lambda r: r.day.month == 3),
        "Welche Kategorie hat insgesamt am meisten gekostet?": best(rows, "kind", lambda r: r.sum),
        "What is the average amount?": mean(r.sum for r in rows),
        "Wie viel hat Schmidt für Werbung ausgegeben?": spent(
            lambda r: (r.person, r.kind) == ("Schmidt", "Werbung")
        ),
    }, {
        "Wie viele Buchungen hat Öztürk?": sum(r.person == "Öztürk" for r in rows),
        "Was haben wir für Porto bezahlt?": spent(lambda r: r.kind == "Porto"),
        "Which employee spent the most?": best(rows, "person", lambda r: r.sum),
        "What was the smallest expense?": min(r.sum for r in rows),
        "How much went on travel?": spent(lambda r: r.kind == "Reise"),
        "Summe der Ausgaben im Oktober?": spent(lambda r: r.day.month == 10),
        "How many expenses are listed?": len(rows),
    }


def staff(file):
    first, last = (
        [
            "".join(chance.choices("bdklmnrst")[0] + pick("aeiou") for _ in range(3))
            for _ in range(1200)
        ]
        for _ in range(2)
    )
    rows = [
        Row(
            name=f"{a} {b}".title(),
            team=pick(["Sales", "Engineering", "Legal", "Support", "Finance"]),
            office=pick(["Leeds", "Porto", "Graz"]),
            salary=chance.randrange(28_000, 140_000),
            hired=day(2010, 5800),
            days=chance.randint(0, 30),
        )
        for a, b in zip(first, last, strict=True)
    ]
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["Staff list, December 2026"])
    sheet.append([])
    sheet.append(["Name", "Department", "Office", "Annual salary", "Start date", "Holiday left"])
    for r in rows:
        sheet.append([*vars(r).values()])
    sheet.append(["Total", None, None, sum(r.salary for r in rows)])
    for cell in sheet["D"]:
        cell.number_format = '"£"#,##0'
    book.save(file)

    def salaries(test):
        return [r.salary for r in rows if test(r)]

    return {
        "How many people work here?": len(rows),
        "What do we pay in salaries altogether?": sum(salaries(bool)),
        "What's the average salary in Engineering?": mean(
            salaries(lambda r: r.team == "Engineering")
        ),
        "How many employees are based in Graz?": len(salaries(lambda r: r.office == "Graz")),
        "Who earns the most?": max(rows, key=lambda r: r.salary).name,
        "Who has the lowest salary?": min(rows, key=lambda r: r.salary).name,
        f"What does {rows[640].name} earn?": rows[640].salary,
        f"Which department is {rows[1001].name} in?": rows[1001].team,
        "How many people earn over 100,000?": len(salaries(lambda r: r.salary > 100_000)),
        "How many people started in 2019?": len(salaries(lambda r: r.hired.year == 2019)),
        "Which department has the most employees?": best(rows, "team"),
        "Which office has the fewest people?": best(rows, "office", way=min),
        "What is the payroll of Legal in Leeds?": sum(
            salaries(lambda r: (r.team, r.office) == ("Legal", "Leeds"))
        ),
        "What is the highest salary in Support?": max(salaries(lambda r: r.team == "Support")),
        "How many days of holiday are left in Finance in total?": sum(
            r.days for r in rows if r.team == "Finance"
        ),
        "How many people have 0 days of holiday left?": sum(not r.days for r in rows),
    }, {
        "What is the mean salary across the company?": mean(salaries(bool)),
        "How big is the Legal team?": len(salaries(lambda r: r.team == "Legal")),
        "What do the salaries in Porto add up to?": sum(salaries(lambda r: r.office == "Porto")),
        f"Where does {rows[77].name} work?": rows[77].office,
        "Who is the best paid person in Graz?": max(
            (r for r in rows if r.office == "Graz"), key=lambda r: r.salary
        ).name,
        "How many staff make under 40000?": len(salaries(lambda r: r.salary < 40_000)),
        "How many were hired before 2015?": len(salaries(lambda r: r.hired.year < 2015)),
        "How many departments are there?": 5,
    }


def weather(file):
    rows = [
        Row(
            day=date(2021, 1, 1) + timedelta(n // 3),
            station=["Alder", "Brook", "Crest"][n % 3],
            heat=round(chance.gauss(11, 8), 1),
            rain=round(chance.expovariate(0.3), 1),
            wind=chance.randint(0, 90),
        )
        for n in range(5475)
    ]
    lines = [f"| {r.day} | {r.station} | {r.heat} °C | {r.rain} | {r.wind} |" for r in rows]
    head = "# Weather log\n\nThree stations record the weather each day at noon.\n\n"
    head += (
        "| Date | Station | Temperature | Rainfall (mm) | Wind (km/h) |\n|---|---|---|---|---|\n"
    )
    file.write_text(head + "\n".join(lines), "utf-8")

    def at(station):
        return [r for r in rows if r.station == station]

    return {
        "What was the highest temperature?": max(r.heat for r in rows),
        "What was the lowest temperature at Crest?": min(r.heat for r in at("Crest")),
        "How much rain fell at Alder in total?": sum(r.rain for r in at("Alder")),
        "What is the mean wind speed?": mean(r.wind for r in rows),
        "How much rain fell at Brook in 2023?": sum(
            r.rain for r in at("Brook") if r.day.year == 2023
        ),
        "Which station had the most rain overall?": best(rows, "station", lambda r: r.rain),
        "How many readings were below 0 degrees?": sum(r.heat < 0 for r in rows),
        "On how many days was the wind at Alder above 80 km/h?": sum(
            r.wind > 80 for r in at("Alder")
        ),
        "What was the temperature at Brook on 2022-06-15?": next(
            r.heat for r in at("Brook") if f"{r.day}" == "2022-06-15"
        ),
        "What was the average temperature in 2024?": mean(
            r.heat for r in rows if r.day.year == 2024
        ),
        "Which station recorded the heaviest rainfall in a day?": max(
            rows, key=lambda r: r.rain
        ).station,
        "What was the most rain on one day at Crest?": max(r.rain for r in at("Crest")),
        "What was the average wind at Crest in January 2025?": mean(
            r.wind for r in at("Crest") if f"{r.day}"[:7] == "2025-01"
        ),
        "How many readings does the log have?": len(rows),
        "Which station is the warmest on average?": best(rows, "station", lambda r: r.heat),
        "What was the total rainfall in October 2021?": sum(
            r.rain for r in rows if f"{r.day}"[:7] == "2021-10"
        ),
    }, {
        "What is the total rainfall in the log?": sum(r.rain for r in rows),
        "What's the average temperature at Alder?": mean(r.heat for r in at("Alder")),
        "How cold did it get in 2022?": min(r.heat for r in rows if r.day.year == 2022),
        "How many readings show more than 10 mm of rain?": sum(r.rain > 10 for r in rows),
        "Which station is windiest on average?": best(rows, "station", lambda r: r.wind),
        "How strong was the wind at Crest on 2024-02-29?": next(
            r.wind for r in at("Crest") if f"{r.day}" == "2024-02-29"
        ),
        "Total rain at Alder in May 2023?": sum(
            r.rain for r in at("Alder") if f"{r.day}"[:7] == "2023-05"
        ),
    }


def has(text, answer):
    if isinstance(answer, str):
        return answer.lower() in text.lower()
    for written in re.findall(r"-?\d+(?:[.,]\d+)*", text):
        for plain in (written.replace(",", ""), written.replace(".", "").replace(",", ".")):
            if plain.count(".") < 2 and abs(float(plain) - answer) < 0.011:
                return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tuning", "held-out"])
    parser.add_argument("--model", default="ibm-granite/granite-3.1-1b-a400m-instruct")
    arguments = parser.parse_args()
    makers = {
        "orders.csv": orders,
        "Ausgaben.csv": expenses,
        "staff.xlsx": staff,
        "log.md": weather,
    }
    cases = []
    with tempfile.TemporaryDirectory() as folder:
        for name, make in makers.items():
            sets = make(file := Path(folder, name))
            documents = attach(file)
            for part, questions in zip(("tuning", "held-out"), sets, strict=True):
                cases += [(part, documents, *pair) for pair in questions.items()]
    right, waits, unmarked = Counter(), [], 0
    host, options = ModelHost(), ModelOptions(model=arguments.model)
    with host.running():
        for part, documents, question, answer in cases:
            if arguments.part not in (None, part):
                continue
            asked = Message("user", make_parts(question, others=documents))
            request = Request((asked,), Decoding(greedy=True, max_tokens=60))
            began = perf_counter()
            reply = Turn(host, options, request, NO_TOOLS, bool).run()
            text, query = reply.message.text, reply.given and reply.given.query
            waits.append(perf_counter() - began - reply.ending.stats.decode_s)
            right[part] += (is_right := has(text, answer))
            if not is_right:
                marks = not_in_files(text, [asked], [reply.given])
                unmarked += not (marks or query or isinstance(answer, str))
                print(
                    question, answer, query and (query.sql, query.outcome), repr(text), sep="\n  "
                )
    print(f"Right, of 60 and 30: {dict(right)}. Wrong, with no query and no mark: {unmarked}.")
    print(f"The first word came after {median(waits):.1f} s, and at worst {max(waits):.1f} s.")


if __name__ == "__main__":
    main()
