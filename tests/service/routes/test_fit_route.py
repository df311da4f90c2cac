import json
import socket
from contextlib import ExitStack

import numpy as np
import psutil
import pytest
from processes import eventually, refusal

from corestream import Stream

ENDLESS = {"type": "gmm", "k": 60, "n_init": 100}


@pytest.mark.parametrize("model", ["gmm", "kmeans", "kcenter"])
def test_a_fit_is_the_librarys_and_evaluate_takes_its_model(new_stream, model):
    rows = np.random.default_rng(0).normal(size=(10_000, 2)) + np.tile([[0, 0], [9, 9]], (5000, 1))
    remote, local, request = new_stream(dim=2, size=20), Stream(dim=2, size=20), {"type": model, "k": 2}
    remote.add(rows)
    local.add(rows)
    fitted = remote.ask("/fit", request)
    assert fitted == local.fit(request).model_dump(exclude_none=True)
    assert remote.ask("/evaluate", fitted["model"])["cost"] == fitted["cost"]


def test_a_fit_that_cannot_run_says_why(new_stream):
    stream = new_stream(dim=2)
    path = f"{stream.path}/fit"
    assert "add a batch" in refusal(stream.http.post(path, json={"type": "kmeans"}), 409)
    assert "k: " in refusal(stream.http.post(path, json={"type": "kmeans", "k": 0}), 422)
    assert "'forest'" in refusal(stream.http.post(path, json={"type": "forest"}), 422)


def test_long_fits_stall_nothing_else_and_stop_when_their_clients_go(service, new_stream):
    stream = new_stream(dim=8)
    stream.add(np.random.default_rng(0).normal(size=(50_000, 8)))
    head = f"POST {stream.path}/fit HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    process = psutil.Process(service.process.pid)
    with ExitStack() as stack:
        clients = [
            stack.enter_context(socket.create_connection(("127.0.0.1", service.port))) for _ in range(8)
        ]
        for seed, client in enumerate(clients):
            body = json.dumps(ENDLESS | {"seed": seed})
            client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        eventually(lambda: process.cpu_percent(0.2) > 10)
        assert stream.add(np.ones((5000, 8)))["count"] == stream.get("/coreset")["count"] == 55_000
        for client in clients:
            with pytest.raises(BlockingIOError):
                client.recv(1, socket.MSG_DONTWAIT)
    eventually(lambda: process.cpu_percent(0.3) < 5, seconds=20)
