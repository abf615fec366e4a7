"""The page on the metrics port, in a real Chromium against real servers."""

import http.server
import json
import re
import time

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import ilstd
from ilstd_core.limits import Limits
from ilstd_core.stats import Stats
from ilstd_proto.sessions import SessionInfo
from ilstd_server.instruments import Instruments
from ilstd_server.monitoring import page as page_data
from ilstd_server.monitoring.history import History, Track
from tests.deploy.loopback import get, serving
from tests.support.programs import need
from tests.support.servers import WatchedServer, eventually

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)
MARKUP = '<img src=x onerror="alert(1)">'
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
FLAGS = [
    "--disable-quic",
    "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=need("chromium"), args=FLAGS)


@pytest.fixture
def page(browser):
    """A tab that fails its test on a script's error, or on any request but a GET from its site."""
    with browser.new_context(viewport=DESKTOP) as context:
        tab, errors, requests = context.new_page(), [], []
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: errors.append(error))
        tab.on("console", lambda said: "Failed to load" in said.text or errors.append(said.text))
        tab.on("request", lambda r: requests.append((r.method, r.url.split("/")[2])))
        yield tab
        assert not [each for each in errors if "CORS" not in str(each)]
        assert {method for method, _ in requests} == {"GET"} and len(set(requests)) <= 2


def feed(session, rewards):
    with session.writer() as writer:
        writer.add_batch(np.ones((len(rewards), 1)), rewards, None, terminated=True)


def ask(server, query=""):
    return json.loads(get(server.metrics_address, f"/data?{query}")[1])


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """A server with more than a screen of sessions, one of which has learnt before anyone looks."""
    random = np.random.default_rng(0)
    with WatchedServer(tmp_path_factory.mktemp("page")) as server:
        with ilstd.connect(server.address) as client:
            for k in range(22):
                feed(client.create_session(f"agent-{k:02}", features=1, gamma=0.9), [7 * k % 22])
            client.create_session("z" * 64, gamma=0.5, encoder=ilstd.Auto(columns=[MARKUP]))
            feed(client.create_session("pair", features=1, gamma=0.9, signals=2), [[3, -5]])
            steady = client.create_session("steady", features=1, gamma=0.75)
            for _ in range(3):
                feed(steady, random.normal(100, 1, 500))
                time.sleep(1.2)
            eventually(lambda: ask(server, "sort=-steps")["rows"][0].get("steps") == 1500, 0.2)
        yield server


@pytest.mark.long
def test_sessions_are_searched_sorted_and_paged(page, busy):
    page.goto(re.search(r"open (http\S+)", busy.log)[1])
    names = page.locator("#rows a")
    expect(names).to_have_count(20)
    expect(page.locator("#name")).to_have_text("agent-00")
    page.get_by_role("button", name="Next").click()
    expect(names).to_have_text(["agent-20", "agent-21", "pair", "steady", "z" * 64])
    page.get_by_role("button", name="Value").click()
    expect(names.first).to_have_text("steady")
    expect(names.nth(1)).to_have_text("agent-03")
    page.get_by_role("button", name="Value").click()
    expect(names.first).to_have_text("pair")
    page.get_by_role("button", name="State").click()
    expect(names.first).to_have_text("agent-00")
    page.get_by_role("button", name="Rel. error").click()
    expect(names.first).not_to_have_text("agent-00")
    page.get_by_role("button", name="Session").click()
    page.get_by_role("searchbox").fill("AGENT-2 little_data")
    expect(names).to_have_text(["agent-20", "agent-21"])
    page.get_by_role("searchbox").fill(MARKUP)
    expect(page.locator("#found")).to_have_text("No session matches.")


def test_a_session_has_its_settings_its_past_and_its_warnings(page, busy):
    page.goto(f"http://{busy.metrics_address}/#session=steady")
    with ilstd.connect(busy.address) as client:
        stats, doubted = client.session("steady").stats(), client.session("agent-01").stats()
    interval = f"{stats.policy_value_low:.3f} to {stats.policy_value_high:.3f}"
    expect(page.locator("#interval")).to_contain_text(interval)
    expect(page.locator("#settings")).to_contain_text("gamma0.75")
    for curve in ("#value-curve .line", "#value-curve .band", "#error-curve .rival"):
        assert re.fullmatch(r"M[\d.,e-]+L[\d.,Le-]+(h0|Z)", page.locator(curve).get_attribute("d"))
    page.get_by_role("link", name="agent-01").click()
    expect(page.locator("#warnings")).to_contain_text(doubted.warnings[0].message)
    page.goto(f"http://{busy.metrics_address}/#session=pair")
    page.get_by_text("Show each").click()
    expect(page.locator("#signals td:nth-child(2)")).to_have_text(["3", "-5"])


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_names_stay_text_and_fit_the_screen(page, busy, size):
    def fits():
        return page.evaluate("document.documentElement.scrollWidth") <= size["width"]

    page.set_viewport_size(size)
    page.goto(f"http://{busy.metrics_address}/")
    page.get_by_role("searchbox").fill("zz")
    page.get_by_role("link", name="zzzz").wait_for()
    assert fits()
    page.get_by_role("link", name="zzzz").click()
    expect(page.locator("#settings")).to_contain_text(MARKUP)
    assert fits() and page.locator("#list").is_visible() == (size == DESKTOP)
    page.goto(f"http://{busy.metrics_address}/#session=<img src=x>")
    expect(page.locator("#name")).to_have_text("<img src=x>")
    assert not page.locator("main img").count()


@pytest.mark.long
def test_it_says_how_to_begin_and_when_the_server_is_away(page, start_server):
    server = start_server()
    page.goto(f"http://{server.metrics_address}/")
    expect(page.locator("#empty")).to_contain_text(f"--server {server.address}")
    exec(page.locator("#empty pre").last.inner_text())
    expect(page.locator("#rows a")).to_have_text(["first"])
    expect(page.locator("#empty")).to_be_hidden()
    with ilstd.connect(server.address) as client:
        session = client.create_session("second", features=1, gamma=0.9)

        def shows_work():
            feed(session, np.ones(2000))
            return page.inner_text("#throughput") != "0" and page.inner_text("#step") != "–"

        eventually(shows_work, 0.1)
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("not answering")
    server.start()
    expect(page.get_by_role("status")).to_have_text("serving")
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.long
def test_its_data_needs_a_token_which_is_never_sent_in_the_clear(page, start_server, tmp_path):
    (tokens := tmp_path / "tokens").write_text("asks")
    server = start_server(f"--query-token-file={tokens}", environment={"ILSTD_TOKEN": "full"})
    with ilstd.connect(server.address, token="full") as client:
        client.create_session("pricing", features=1, gamma=0.9)
    assert get(server.metrics_address, "/data")[0] == 401
    page.goto(f"http://{server.metrics_address.replace('127.0.0.1', 'far.test')}/")
    expect(page.get_by_role("alert")).to_contain_text("never sent in the clear")
    expect(page.get_by_label("Token")).to_be_hidden()
    page.goto(f"http://{server.metrics_address}/")
    for token, said in (("wrong", "does not know that token"), ("asks", "pricing")):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text(said).first).to_be_visible()
    tokens.write_text("another")
    expect(page.get_by_label("Token")).to_be_visible()
    assert "pricing" not in page.inner_text("body")
    server.kill()
    expect(page.get_by_role("status")).to_have_text("away")


def test_another_site_cannot_read_it(page, busy):
    class Blank(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<p>")

    with serving(http.server.ThreadingHTTPServer(("127.0.0.1", 0), Blank)) as elsewhere:
        page.goto(f"http://{elsewhere}/")
        fetch = "url => fetch(url).then(answer => answer.text(), () => 'refused')"
        assert page.evaluate(fetch, f"http://{busy.metrics_address}/data") == "refused"
    assert get(busy.metrics_address, "/data", Host="rebound.test")[0] == 403
    for path in ("/../page.py", "/static/page.js", "/%2e%2e/page.py"):
        assert get(busy.metrics_address, path)[0] == 404


def described(name, steps):
    return SessionInfo(name, name, None, Stats(steps=steps, policy_value=1.0), Limits(), "", steps)


class StandIn:
    fault, journalled = None, 1

    def __init__(self, name, looked=None):
        self.name, self.looked = name, looked

    def info(self):
        self.looked.append(self.name)
        return described(self.name, 1)

    def backlog(self):
        return 0, 0.0


def test_a_page_looks_at_one_screen_of_a_crowd():
    history, looked = History(Instruments(), {}), []
    history.tracks = {name: Track(StandIn(name, looked)) for name in map(str, range(10_000))}
    for asked in ({}, {"sort": "-value", "page": "9" * 5000}, {"sort": "?", "page": "-1"}):
        answer = page_data.data(history, asked, {})
        assert len(answer) < 5000 and json.loads(answer)["sessions"] == 10_000
    assert 0 < len(set(looked)) == len(looked) <= 3 * 20


def test_a_curve_keeps_its_whole_span_in_few_points_until_a_reset(monkeypatch):
    track = Track(StandIn("a"))
    for second in range(1, 5001):
        monkeypatch.setattr(time, "time", lambda now=second: now)
        track.add(described("a", second))
    times = track.points[:, 0]
    assert (times[0], times[-1]) == (1, 5000) and len(times) <= 120 and np.diff(times).max() < 200
    track.add(described("a", 3))
    assert len(track.points) == 1
