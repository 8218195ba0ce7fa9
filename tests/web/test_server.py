"""The HTTP interface and its guards, through a real server."""

import csv
import io
import json
import random
import shutil
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from safebo import InputError, Range
from safebo.cli import main
from safebo.study.service import Service
from safebo.web.bodies import MAX_BODY_BYTES
from safebo.web.guards import Access
from safebo.web.server import listen
from tests.study.problems import parabola, read, run
from tests.web.servers import TOKEN, client_of, serving

pytestmark = pytest.mark.filterwarnings("ignore::safebo.study.StudyWarning")
CHANGES = ("ask", "tell", "fail", "add", "correct", "discard", "amend", "change", "fit", "undo")


@pytest.fixture
def study(path):
    """Trials 0 to 2 are complete, and trial 3 is pending."""
    study = parabola(storage=path)
    run(study, 3)
    study.ask()
    return study


@pytest.fixture
def client(study, path):
    with serving(path) as client:
        yield client


@pytest.fixture
def safebo(monkeypatch, capsys):
    monkeypatch.setattr("safebo.cli._study.configure_jax", lambda *_, **__: None)
    monkeypatch.delenv("SAFEBO_TOKEN", raising=False)

    def command(*words):
        status = main(list(map(str, words)))
        out, err = capsys.readouterr()
        return json.loads(out) if status == 0 else err

    return command


def post(client, route, **content):
    reply = client.post(f"/api/{route}", json=content)
    assert reply.status_code == 200, reply.text
    return reply.json()


def assert_refused(reply, status, words):
    assert (reply.status_code, set(reply.json())) == (status, {"error", "field"}), reply.text
    assert words in reply.json()["error"]


def timeless(value):
    if isinstance(value, dict):
        return {name: timeless(item) for name, item in value.items() if name != "time"}
    return list(map(timeless, value)) if isinstance(value, list) else value


def test_replies_are_those_of_the_commands(client, path, safebo):
    twin = shutil.copy(path, path.with_name("twin.db"))
    steps = [
        ("tell", {"id": 3, "readings": {"f": 0.5, "g": -0.5}}, "3 f=0.5 g=-0.5"),
        ("correct", {"id": 3, "readings": {"g": 0.5}}, "3 g=0.5"),
        ("discard", {"id": 3}, "3"),
        ("ask", {}, ""),
        ("fail", {"retry": True}, "--retry"),
        ("ask", {"count": 2}, "--count 2"),
        ("change", {}, ""),
        ("undo", {}, ""),
        ("add", {"seed": {"x": -0.3}}, "--seed x=-0.3"),
    ]
    for route, content, words in steps:
        assert timeless(post(client, route, **content)) == timeless(
            safebo(route, twin, *words.split(), "--json")
        )
    for route, command in {"status": "status", "best": "best", "model": "model", "trials": "export"}.items():
        assert timeless(client.get(f"/api/{route}").json()) == timeless(safebo(command, twin, "--json"))
    rows = list(csv.DictReader(io.StringIO(client.get("/api/export").content.decode("utf-8-sig"))))
    assert [row["trial"] for row in rows] == ["0", "1", "2", "4", "5", "6"]


def test_the_server_and_other_processes_see_each_other(client, study):
    study.tell(3, read(study.pending[0].params))
    assert client.get("/api/status").json()["complete"] == 4
    assert post(client, "add", rows=[{"x": 0.12, "f": 0.12, "g": 0.98}])["ids"] == [4]
    post(client, "amend", beta=4.0)
    assert study.trials[-1].readings == {"f": 0.12, "g": 0.98}
    seen = post(client, "predict", points=[{"x": 0.3}])
    assert seen["lower"]["g"] == study.predict({"x": 0.3}).lower["g"].tolist()
    assert seen["lower"]["g"][0] == pytest.approx(seen["mean"]["g"][0] - 4 * seen["std"]["g"][0])


def test_an_alarm_comes_in_the_reply(client):
    reply = post(client, "tell", id=3, readings={"f": 0.5, "g": -2.0})
    assert {"violation", "surprise"} <= {each["kind"] for each in reply["warnings"]}


def test_a_context_is_given_in_the_body_or_the_query(path):
    parabola(storage=path, contexts={"load": Range(0, 10)})
    with serving(path) as client:
        assert_refused(client.post("/api/ask"), 400, "load")
        assert post(client, "ask", context={"load": 2})["context"] == {"load": 2}
        post(client, "tell", id=0, readings={"f": 0, "g": 1})
        assert client.get("/api/best", params={"context": '{"load": 2}'}).json()["context"] == {"load": 2}
        assert_refused(client.get("/api/status", params={"load": 9}), 400, "context=")


def test_a_mistake_gets_one_sentence_and_changes_nothing(client, study, path):
    before = path.read_bytes()
    with pytest.raises(InputError) as in_python:
        study.tell(3, {"f": "0,5", "g": 1})
    reply = client.post("/api/tell", json={"id": 3, "readings": {"f": "0,5", "g": 1}})
    assert (reply.status_code, reply.json()) == (400, {"error": str(in_python.value), "field": "f"})
    mistakes = [
        ("tell", '{"id": 9, "readings": {"f": 0, "g": 1}}', 404, "no trial 9"),
        ("tell", '{"id": 0, "readings": {"f": 0, "g": 1}}', 409, "already"),
        ("tell", '{"id": 3, "reading": {"f": 0, "g": 1}}', 400, "Did you mean 'readings'"),
        ("tell", '{"id": 3, "readings": {"f": 0, "g": -1, "g": 1}}', 400, "'g' is given twice"),
        ("tell", '{"id": 3, "readings": {"f": NaN, "g": 1}}', 400, "f is nan"),
        ("tell", '{"id": 3, "readings": {"f": 0, "g": 1}, "notes": {"a": "\\ud800"}}', 400, "UTF-8"),
        ("tell", '{"readings": {"f": 0, "g": 1}}', 400, "no id"),
        ("tell", '{"id": 3, "readings": {"f": 0, "g": 0.', 400, "not valid JSON"),
        ("tell", "[3]", 400, "not a JSON object"),
        ("tell", '{"id": ' + "[" * 5000 + "]" * 5000 + "}", 400, "nested"),
        ("ask", '{"count": 0}', 400, "whole number"),
        ("change", '{"id": 1}', 400, "takes no keys"),
        ("undo", '{"event": 1}', 400, "Someone else has just changed"),
        ("add", "{}", 400, "either rows"),
        ("status", "{}", 405, "no route POST /api/status"),
        ("asks", "{}", 404, "/openapi.json"),
    ]
    for route, body, status, words in mistakes:
        assert_refused(client.post(f"/api/{route}", content=body), status, words)
    assert_refused(client.get("/api/status", params={"tolerance": "much"}), 400, "tolerance")
    assert path.read_bytes() == before


def test_no_request_can_name_code_or_a_path(client, path, tmp_path, monkeypatch):
    (tmp_path / "rows.csv").write_text("x,f,g\n0,0,1\n")
    (tmp_path / "named_in_a_request.py").write_text("rule = lambda belief, key: belief.mean[0]\n")
    monkeypatch.syspath_prepend(tmp_path)
    before, rows = path.read_bytes(), str(tmp_path / "rows.csv")
    assert_refused(client.post("/api/add", json={"rows": rows}), 400, "rows")
    assert_refused(client.post("/api/amend", json={"candidates": rows}), 400, "names a file")
    assert_refused(client.post("/api/amend", json={"storage": rows}), 400, "storage")
    for rule in ("named_in_a_request:rule", {"custom": "named_in_a_request:rule"}):
        assert_refused(client.post("/api/amend", json={"rule": rule}), 400, "rule")
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert "named_in_a_request" not in sys.modules
    assert path.read_bytes() == before


def test_a_repeated_key_gets_the_first_reply_even_after_a_restart(study, path):
    def send(client, route, key, **content):
        return client.post(f"/api/{route}", json=content, headers={"Idempotency-Key": key})

    def both(client):
        told = send(client, "tell", "first", id=3, readings={"f": 0.5, "g": -2.0})
        return [(reply.status_code, reply.text) for reply in (told, send(client, "ask", "second"))]

    with serving(path) as client:
        first = both(client)
        post(client, "undo")
        before = path.read_bytes()
        assert both(client) == first
    with serving(path) as client:
        assert both(client) == first
        assert_refused(send(client, "ask", "second", count=2), 409, "another request")
        assert_refused(send(client, "undo", "second"), 409, "another request")
        assert_refused(send(client, "ask", "k" * 256), 400, "Idempotency-Key")
    assert [status for status, _ in first] == [200, 200]
    assert path.read_bytes() == before


def test_a_foreign_origin_or_host_is_refused(client, path):
    before, port = path.read_bytes(), client.base_url.port
    foreign = [
        {"Origin": "http://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": f"http://127.0.0.1:{port + 1}"},
        {"Origin": f"http://127.0.0.1:{port}.elsewhere.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Host": f"elsewhere.example:{port}", "Origin": f"http://elsewhere.example:{port}"},
        {"Host": "localhost.elsewhere.example"},
        {"Host": "elsewhere.example@localhost"},
    ]
    for headers in foreign:
        blamed = "Host" if "Host" in headers else "Origin"
        assert_refused(client.post("/api/ask", headers=headers), 403, blamed)
        assert_refused(client.get("/api/trials", headers=headers), 403, blamed)
    assert path.read_bytes() == before
    for host in (f"127.0.0.1:{port}", "localhost:9000", "[::1]:9000"):  # A tunnel changes the port.
        assert client.get("/api/trials", headers={"Host": host, "Origin": f"http://{host}"}).is_success
    page = client.get("/", headers={"Sec-Fetch-Site": "cross-site"})  # A link to the page still works.
    assert "frame-ancestors 'none'" in page.raise_for_status().headers["content-security-policy"]


def test_a_proxy_may_drop_the_port_from_the_host(study, path):
    own = {"Host": "localhost", "Origin": "http://localhost:8080"}
    with serving(path) as client:
        assert client.post("/api/change", headers=own | {"Sec-Fetch-Site": "same-origin"}).is_success
        for another_port in (own, own | {"Sec-Fetch-Site": "same-site"}):
            assert_refused(client.post("/api/change", headers=another_port), 403, "Origin")
    with serving(path, token=TOKEN, names=["rig.example"]) as client:
        sent = {"Host": "rig.example", "Authorization": f"Bearer {TOKEN}"}
        assert client.post("/api/change", headers=sent | {"Origin": "https://rig.example:8443"}).is_success
        assert_refused(
            client.post("/api/change", headers=sent | {"Origin": "https://b.example:8443"}), 403, "Origin"
        )


@pytest.mark.skipif(not socket.has_dualstack_ipv6(), reason="This computer has no IPv6.")
def test_an_ipv6_listener_takes_ipv4_clients():
    # This is the loopback address as IPv6 spells it. Like "::", it serves IPv4 only with both stacks.
    with listen("::ffff:127.0.0.1", 0) as listener:
        assert not listener.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY)
        with socket.create_connection(("127.0.0.1", listener.getsockname()[1])) as client:
            accepted, address = listener.accept()
            with accepted:
                assert address[1] == client.getsockname()[1]


def test_a_server_on_the_network_knows_its_addresses_and_names():
    access = Access("0.0.0.0", TOKEN, ["Rig.lab.example"])
    assert all(map(access.knows, ["192.0.2.7:8642", "rig.lab.example", socket.gethostname().lower()]))
    assert not access.knows("elsewhere.example:8642")
    assert not Access().knows("192.0.2.7:8642")
    assert TOKEN not in repr(access)


def test_every_route_of_the_study_needs_the_token(study, path):
    before = path.read_bytes()
    with serving(path, token=TOKEN) as client:
        right = {"Authorization": f"Bearer {TOKEN}"}
        described = client.get("/openapi.json", headers=right).json()
        routes = [(method, route) for route, methods in described["paths"].items() for method in methods]
        routes += [("get", route) for route in ("/openapi.json", "/view/revision", "/view/overview")]
        for wrong in ("Bearer", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN, "Bearer é".encode(), None):
            for method, route in routes:
                headers = {"Authorization": wrong} if wrong else {}
                assert_refused(client.request(method, route, headers=headers), 401, "token")
        assert path.read_bytes() == before
        assert client.post("/api/ask", headers=right).json()["id"] == 4
        assert described["security"] == [{"token": []}]


def test_a_read_only_server_changes_nothing(study, path):
    before = path.read_bytes()
    with serving(path, read_only=True) as client:
        for route in CHANGES:
            assert_refused(client.post(f"/api/{route}", json={}), 403, "read-only")
        assert client.get("/api/status").json()["pending"] == [3]
        assert post(client, "predict", points=[{"x": 0}])["safe"] == [True]
    assert path.read_bytes() == before


def test_an_oversized_body_is_refused_whether_or_not_it_states_its_length(client, study):
    largest = b"{}".ljust(MAX_BODY_BYTES)
    assert_refused(client.post("/api/ask", content=largest + b" "), 413, "1,048,576 bytes")
    assert_refused(client.post("/api/ask", content=iter([largest, b" "])), 413, "1,048,576 bytes")
    assert len(study.pending) == 1
    assert client.post("/api/ask", content=largest).json()["id"] == 4


def test_a_file_that_cannot_be_written_is_not_acknowledged(client, study, path):
    path.chmod(0o444)
    assert_refused(client.post("/api/tell", json={"id": 3, "readings": {"f": 0, "g": 1}}), 503, "read-only")
    assert len(study.pending) == 1


def test_an_ask_is_answered_while_a_watcher_is_busy(client, monkeypatch):
    busy, released, original = threading.Event(), threading.Event(), Service.status

    def slow_status(service, **arguments):
        with service.current():
            busy.set()
            assert released.wait(60)
            return original(service, **arguments)

    monkeypatch.setattr(Service, "status", slow_status)
    with ThreadPoolExecutor(1) as pool, client_of(client.base_url) as other:
        watching = pool.submit(other.get, "/api/status")
        assert busy.wait(60)
        post(client, "tell", id=3, readings={"f": 0.5, "g": 0.75})
        assert post(client, "ask")["id"] == 4
        assert not watching.done()
        released.set()
        assert watching.result().is_success


JUNK = [None, True, -1, 10**400, 1e308, -0.0, 5e-324, "", "inf", "\0", "é" * 300, "<b>", [], [[]], [None], {}]
JUNK += [{"": None}, {"x": {}}, {"x": [0, 1], "f": [[1], [2]]}, {"f": "-inf", "g": "-inf"}, [{"x": 1e99}]]
# A row must name the parameter and have numbers throughout, so few of those that are generated are taken.
REQUESTS = {"/api/add": 200, "/api/amend": 15, "/api/fit": 2}


def generated(schema, rng):
    """A value of the schema, in the study's own names, with junk in one place out of ten."""
    if rng.random() < 0.1:
        return rng.choice(JUNK)
    schema = rng.choice(schema.get("anyOf", [schema]))
    kind = (
        rng.choice(schema["type"][:1] * 6 + schema["type"])
        if isinstance(schema["type"], list)
        else schema["type"]
    )
    if kind == "array":
        return [generated(schema["items"], rng) for _ in range(rng.randrange(3))]
    if kind == "object" and "properties" in schema:
        given = [name for name in schema["properties"] if name in schema["required"] or rng.random() < 0.3]
        return {name: generated(schema["properties"][name], rng) for name in given}
    if kind == "object":
        values = schema.get("additionalProperties", {"type": "string"})
        return {name: generated(values, rng) for name in rng.choice(["fg", "fg", "x", "xfg", "g"])}
    choices = {
        "integer": range(1, 5),
        "number": (0.0, 0.06, 0.9),
        "string": ("a", '{"x": 1}'),
        "null": (None,),
    }
    return rng.choice(choices.get(kind, (True, False)))


def test_requests_generated_from_the_description_draw_no_server_error(client, study):
    described, rng, statuses = client.get("/openapi.json").json()["paths"], random.Random(0), {}
    assert {route.removeprefix("/api/") for route in described} >= {*CHANGES, "predict", "status", "export"}
    for route, methods in sorted(described.items()):  # Undo comes last, since it empties the study.
        ((method, operation),) = methods.items()
        for _ in range(REQUESTS.get(route, 40 if "parameters" in operation or method == "post" else 1)):
            body = operation.get("requestBody", {}).get("content", {}).get("application/json")
            query = {
                each["name"]: str(generated(each["schema"], rng))
                for each in operation.get("parameters", ())
                if each["in"] == "query" and rng.random() < 0.4
            }
            content = body and json.dumps(generated(body["schema"], rng))
            revision = study._service.revision()
            reply = client.request(method, route, content=content, params=query)
            assert reply.status_code < 500, (route, content, query)
            statuses.setdefault(route, set()).add(reply.status_code)
            if study._service.revision() > revision:
                assert reply.is_success, (route, content)
                if route != "/api/undo":
                    study.undo()  # The next request meets the same study, with its pending trial.
    assert [route for route, seen in statuses.items() if 200 not in seen] == []


def test_the_command_refuses_unsafe_or_impossible_terms(study, path, safebo, monkeypatch, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in safebo("serve", path, "--port", taken.getsockname()[1])
    monkeypatch.setattr("safebo.web.server.listen", lambda *_: pytest.fail("It began to listen."))
    for option in (["--host", "0.0.0.0"], ["--host", "::"], ["--host", ""], ["--allow-host", "rig.example"]):
        assert "needs a token" in safebo("serve", path, *option)
    assert TOKEN not in safebo("serve", path, "--token-file", tmp_path / TOKEN)
    (tmp_path / "token").write_text("short\r\n")
    assert "at least 16" in safebo("serve", path, "--token-file", tmp_path / "token")
    assert "no study file" in safebo("serve", tmp_path / "other.db")


def test_a_missing_extra_is_named(study, path, safebo, monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    assert 'pip install ".[web]"' in safebo("serve", path, "--port", 0)
    assert 'pip install ".[web]"' in safebo("report", path, path.with_suffix(".html"))
