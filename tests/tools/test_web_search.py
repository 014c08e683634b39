"""Web search, against stand-ins on this machine. No other address is ever contacted."""

import json
import socket
from contextlib import closing
from ipaddress import ip_address
from threading import Event

import pytest

from tests.support.tools import html, results, website
from tokenglass.core.messages import ToolCall
from tokenglass.tools import fetching
from tokenglass.tools.toolbox import Toolbox, entries_of
from tokenglass.tools.web_search import WebSearch


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setattr(fetching, "getproxies", dict)


def run(service, name, **arguments):
    entry = entries_of([WebSearch(service.url if service else "")])[name]
    with closing(Toolbox()) as box:
        return box.run(entry, ToolCall("1", name, json.dumps(arguments)), Event())


def test_without_a_service_the_search_goes_to_duckduckgo_alone(monkeypatch):
    monkeypatch.setattr(fetching, "is_public", lambda _: True)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with website(pages := {"/otters": html("Otters hold hands.")}) as web:
        monkeypatch.setattr("ddgs.engines.duckduckgo.Duckduckgo.search_url", f"{web.url}/html")
        result = (
            f'<div class="result__body"><h2>Otters</h2><a href="{web.url}/otters">Wet</a></div>'
        )
        pages["/html"] = 200, {}, result
        found = run(None, "web_search", query="otters")
        assert (
            found.text.startswith("1. Otters") and found.documents[0].text == "Otters hold hands."
        )
        pages["/html"] = 202, {}, "Prove that you are human"
        assert "refused the search" in run(None, "web_search", query="otters").text


def test_a_search_reads_its_best_pages_as_documents(monkeypatch):
    monkeypatch.setattr(fetching, "is_public", lambda _: True)
    pages = {
        "/moved": (302, {"Location": "/otters"}, ""),
        "/otters": html("Otters hold hands."),
        "/huge": html("x" * fetching.MOST_BYTES),
        "/film": (200, {"Content-Type": "video/mp4"}, "x"),
        "/loop": (302, {"Location": "/loop"}, ""),
    }
    with website(pages) as web:
        pages["/search"] = results(
            *(web.url + path for path in ("/moved", "/huge", "/gone", "/film"))
        )
        found = run(web, "web_search", query="otters & co?")
        assert web.asked[0][0] == "/search?q=otters+%26+co%3F&format=json"
        assert [(d.name, d.text) for d in found.documents] == [
            (f"{web.url}/otters", "Otters hold hands.")
        ]
        assert all(each in found.text for each in ("4. Title 3", "over the limit", "answered 404"))
        assert "video/mp4" in run(web, "read_page", url=f"{web.url}/film").text
        assert "redirects too often" in run(web, "read_page", url=f"{web.url}/loop").text
        assert "needs a query" in run(web, "web_search", q="a").text
        for answer, cause in (
            ((403, {}, ""), "search.formats"),
            ((301, {"Location": "/new/search?q=a"}, ""), "moved to /new/search."),
            ((200, {}, '{"results": [], "answers": [{"answer": "42"}, "43"]}'), "42\nAnswer: 43"),
            ((200, {}, '{"results": [], "unresponsive_engines": [["a", "busy"]]}'), "a: busy"),
            (html("Hello"), "as SearXNG does"),
        ):
            pages["/search"] = answer
            assert cause in run(web, "web_search", query="a").text


def test_a_model_cant_reach_this_machine_however_it_spells_it():
    with website({"/": html("Secret")}) as private, website(pages := {}) as service:
        port = private.server_port
        hosts = (
            "127.0.0.1",
            "localhost",
            "2130706433",
            "0x7f.1",
            "[::ffff:127.0.0.1]",
            "a@127.0.0.1",
        )
        for url in [*(f"http://{host}:{port}/" for host in hosts), f"ftp://127.0.0.1:{port}/", ""]:
            found = run(service, "read_page", url=url)
            assert found.outcome == "failed" and not found.documents
        pages["/search"] = results(private.url)
        assert "private address" in run(service, "web_search", query="a").text
        assert not private.asked


def test_a_redirect_is_checked_and_the_checked_address_is_the_one_used(monkeypatch):
    verdicts = iter([True, False])
    monkeypatch.setattr(fetching, "is_public", lambda _: next(verdicts))
    looked_up, look_up = [], socket.getaddrinfo

    def resolve(host, *rest, **options):
        looked_up.append(host)
        return look_up("127.0.0.1", *rest, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    with website({}) as private, website({"/": (302, {"Location": private.url}, "")}) as public:
        name = f"public.test:{public.server_port}"
        assert "private address" in run(public, "read_page", url=f"http://{name}/").text
        assert public.asked == [("/", name)] and not private.asked
    assert looked_up.count("public.test") == 1


def test_which_addresses_are_public():
    private = (
        "10.0.0.1 172.16.0.1 192.168.1.1 169.254.0.1 100.64.0.1 0.0.0.0 224.0.0.1 ::1 :: fe80::1"
    )
    private += " fd00::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1 2002:a00:1:: fec0::1"
    assert not any(fetching.is_public(ip_address(each)) for each in private.split())
    assert all(
        fetching.is_public(ip_address(each))
        for each in ("9.9.9.9", "2620:fe::fe", "64:ff9b::909:909")
    )
