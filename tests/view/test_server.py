import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

from glasswork.errors import OptionError
from glasswork.view.server import listen


@pytest.fixture
def ask(serve, trace):
    """The path goes out as it is typed, which a friendlier client would not allow."""
    url = urlsplit(serve(trace))

    def request(path, method="GET", **headers):
        connection = http.client.HTTPConnection(url.hostname, url.port, timeout=60)
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        response.body = response.read()
        connection.close()
        return response

    return request


def test_the_page_and_its_documents_are_served_under_a_strict_policy(ask):
    page, script, index = ask("/"), ask("/main.js"), ask("/api/index")
    assert b"<title>Glasswork</title>" in page.body
    assert script.headers["Content-Type"].startswith("text/javascript")
    assert json.loads(index.body)["traces"][0]["compiles"][0]["has_steps"]
    for response in page, script, index:
        assert response.headers["Content-Security-Policy"].startswith("default-src 'none'")
        assert "Access-Control-Allow-Origin" not in response.headers


def test_only_this_machines_own_names_are_answered(ask):
    hosts = "localhost:1", "127.0.0.1", "other.test", "127.0.0.1.other.test", "www.localhost"
    assert [ask("/api/index", Host=host).status for host in hosts] == [200, 200, 400, 400, 400]


def test_nothing_outside_the_assets_is_served(ask):
    for path in (
        "/server.py",
        "/../server.py",
        "/..%2fserver.py",
        "/page/main.js",
        "/api/../../server.py",
        "/%00",
    ):
        assert ask(path).status == 404, path


def test_bad_requests_get_4xx_with_a_reason(ask):
    paths = ["trace/1/timeline", "trace/-1/timeline", "trace/0", "index/0", "comparison/summary", "%ff", ""]
    paths += [
        f"trace/0/compile/0/{x}" for x in ("rewrite/x", "rewrite/9999", "plan/3-1", f"kernel/{'9' * 5000}")
    ]
    for path in paths:
        response = ask(f"/api/{path}")
        assert response.status == 404, path
        assert "no document" in json.loads(response.body)["error"]
    assert ask("/api/index?step=1").status == 400
    assert ask("/api/index", "POST").status == 405


def test_a_port_that_is_taken_is_an_error_only_if_it_was_asked_for(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(OptionError, match=f"port {port} is taken"):
            listen(port)
        monkeypatch.setattr("glasswork.view.server.USUAL_PORT", port)
        with listen(None) as listener:
            assert listener.getsockname()[0] == "127.0.0.1"
            assert listener.getsockname()[1] != port
