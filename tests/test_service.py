"""`serve`, as a process on loopback."""

import json
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from served import free_port, redis_server, service, shop_task

import ledgerformer as lf

KEY = "a key of some length"
REQUEST = {"key": 0, "as_of": "2026-04-01", "features": {"asked": 4_900}, "keys": {"terminal": 1}}
ROW = {"customer": 0, "time": "2026-03-30T10:00:00Z", "amount": 5.5, "type": "cash", "merchant": "Secret Ltd"}


def with_row(**changes):
    return REQUEST | {"events": {"payments": [ROW | changes]}}


@pytest.fixture(scope="module")
def running(shop_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("service")
    store = shutil.copytree(shop_model[2], folder / "store")
    with service(shop_model[1], store, folder / "output") as (_, client):
        yield client, folder / "output"


@pytest.mark.parametrize(
    ("body", "status", "field"),
    [
        (b'{"key": "Secret', 400, "body"),
        (b"\xff\xfe", 400, "body"),
        (b"[" * 100_000, 400, "body"),
        (b"[]", 422, "body"),
        pytest.param(b" " * 5_000_000, 413, "body", id="large"),
        ({}, 422, "key"),
        (REQUEST | {"key": ["Secret"]}, 422, "key"),
        (REQUEST | {"feature": {}}, 422, "feature"),
        (REQUEST | {"as_of": "Secret"}, 422, "as_of"),
        (REQUEST | {"as_of": "03/04/2026"}, 422, "as_of"),
        (REQUEST | {"reasons": "Secret"}, 422, "reasons"),
        (REQUEST | {"keys": {}}, 422, "keys.terminal"),
        (REQUEST | {"features": {}}, 422, "features.asked"),
        (REQUEST | {"features": {"asked": "Secret"}}, 422, "features.asked"),
        (REQUEST | {"features": {"asked": float("nan")}}, 422, "features.asked"),
        (REQUEST | {"events": {"payment": []}}, 422, "events"),
        (REQUEST | {"events": {"payments": ROW}}, 422, "events.payments"),
        (REQUEST | {"events": {"payments": [{}] * 10_001}}, 413, "events"),
        (with_row(amount=float("inf")), 422, "events.payments[0].amount"),
        (with_row(time=None), 422, "events.payments[0].time"),
        (with_row(customer="Secret"), 422, "events.payments[0].customer"),
        (
            REQUEST | {"events": {"statements": [{"day": "2026-01-31", "card": 1, "stats": "late"}]}},
            422,
            "events.statements[0].status",
        ),
    ],
    ids=lambda own: str(own)[-20:],
)
def test_a_bad_request_is_refused_by_its_field_without_its_data(running, body, status, field):
    client, output = running
    answer = client.post("/v1/score", content=body if isinstance(body, bytes) else json.dumps(body))
    assert (answer.status_code, answer.json()["field"]) == (status, field)
    assert "Secret" not in answer.text + output.read_text()


def test_http_gives_what_the_scorer_gives(running, shop_model, store):
    request = with_row() | {"reasons": True}
    assert running[0].post("/v1/score", json=request).json() == lf.Scorer(shop_model[1], store).score(
        **request
    )


def test_a_web_page_cannot_reach_a_service_without_a_key(running):
    for headers in ({"origin": "https://example.com"}, {"host": "example.com"}):
        assert running[0].post("/v1/score", json=REQUEST, headers=headers).status_code == 403


@pytest.mark.slow
def test_the_spec_has_the_model_s_columns_and_survives_schemathesis(running, tmp_path):
    client = running[0]
    body = client.get("/openapi.json").json()["paths"]["/v1/score"]["post"]["requestBody"]
    row = body["content"]["application/json"]["schema"]["properties"]["events"]["properties"]["payments"][
        "items"
    ]
    assert "number" in row["properties"]["amount"]["type"] and client.get("/docs").status_code == 200
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    options = [
        "--checks",
        checks,
        "--seed",
        "0",
        "--max-examples",
        "30",
        "--phases",
        "examples,coverage,fuzzing",
    ]
    command = [
        Path(sys.executable).with_name("schemathesis"),
        "run",
        str(client.base_url.join("openapi.json")),
    ]
    found = subprocess.run([*command, *options], cwd=tmp_path, capture_output=True, text=True)
    assert found.returncode == 0, found.stdout


@pytest.mark.slow
def test_an_acknowledged_event_survives_a_kill_and_a_shutdown_finishes_its_requests(
    shop_model, store, tmp_path
):
    events = {"events": {"payments": [ROW | {"id": "a", "customer": "Secret"}]}}
    with service(shop_model[1], store, tmp_path / "output") as (process, client):
        assert client.post("/v1/events", json=events).json() == {"stored": 1, "repeated": 0}
        process.kill()
    log = tmp_path / "decisions.jsonl"
    options = "--workers", 2, "--decision-log", log
    with service(shop_model[1], store, tmp_path / "output", *options, LEDGERFORMER_API_KEY=KEY) as (
        process,
        client,
    ):
        for path in ("/v1/score", "/v1/events"):
            assert (
                client.post(path, json=REQUEST, headers={"authorization": "Bearer wrong"}).status_code == 401
            )
        assert client.delete("/v1/customers/Secret").status_code == client.get("/metrics").status_code == 401
        client.headers.update({"authorization": f"Bearer {KEY}", "connection": "close"})
        assert client.post("/v1/events", json=events).json() == {"stored": 0, "repeated": 1}
        answers = [client.post("/v1/score", json=REQUEST | {"key": "Secret"}).json() for _ in range(6)]
        assert answers[0]["history"]["payments"] == 1 and "reasons" not in answers[0]
        assert 'ledgerformer_requests_total{route="score",status="200"} 6.0' in client.get("/metrics").text
        assert client.delete("/v1/customers/Secret").json() == {"deleted": True}
        body = json.dumps(REQUEST).encode()
        head = f"POST /v1/score HTTP/1.1\r\nhost: a\r\nx-api-key: {KEY}\r\ncontent-length: {len(body)}\r\n"
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as connection:
            connection.sendall(f"{head}expect: 100-continue\r\n\r\n".encode())
            assert b"100 Continue" in connection.recv(100)
            process.send_signal(signal.SIGTERM)
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(1.5)
            connection.sendall(body)
            assert b"200 OK" in connection.recv(100)
        assert process.wait(30) == 0
    first = json.loads(log.read_text().splitlines()[0])
    assert first.items() >= answers[0].items() and first["key"] == "Secret" and first["reasons"]
    assert log.stat().st_mode & 0o077 == 0 and "Secret" not in (tmp_path / "output").read_text()


@pytest.mark.slow
def test_with_redis_down_it_answers_503_and_then_recovers(shop_model, store, tmp_path):
    (tables, folder, _), port = shop_model, free_port()
    with ExitStack() as stack:
        with redis_server(tmp_path, port) as url:
            lf.refresh(folder, shop_task(tables), url, "2026-04-01")
            _, client = stack.enter_context(service(folder, url, tmp_path / "output"))
            client.post("/v1/events", json={"events": {"payments": [ROW]}}).raise_for_status()
            answer = client.post("/v1/score", json=REQUEST).json()
        assert client.post("/v1/score", json=REQUEST).status_code == client.get("/healthz").status_code == 503
        assert client.post("/v1/events", json={"events": {"payments": [ROW]}}).status_code == 503
        with redis_server(tmp_path, port):
            assert client.post("/v1/score", json=REQUEST).json() == answer


def test_a_redis_that_evicts_is_refused_and_a_password_is_not_shown(shop_model, tmp_path):
    (tables, folder, _), port = shop_model, free_port()
    evicting = redis_server(tmp_path, port, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru")
    with evicting as url, pytest.raises(lf.InputError, match="noeviction"):
        lf.refresh(folder, shop_task(tables), url)
    with pytest.raises(lf.InputError, match=rf"^redis://127\.0\.0\.1:{port}: the store is not available"):
        lf.Scorer(folder, f"redis://:hidden@127.0.0.1:{port}")


def test_it_serves_beyond_loopback_only_with_a_key(shop_model, monkeypatch):
    monkeypatch.delenv("LEDGERFORMER_API_KEY", raising=False)
    with pytest.raises(lf.InputError, match="Set LEDGERFORMER_API_KEY"):
        lf.serve(shop_model[1], "absent", host="0.0.0.0")
    monkeypatch.setenv("LEDGERFORMER_API_KEY", "")
    with pytest.raises(lf.InputError, match="at least 16"):
        lf.serve(shop_model[1], "absent", host="0.0.0.0")
