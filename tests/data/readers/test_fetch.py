import gzip
import random
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from raytrain.data.downloads import fetching
from raytrain.data.downloads.fetching import fetch
from raytrain.errors import RaytrainError

NAME = "amazon2023/Video_Games"
DUMP = gzip.compress(random.Random(0).randbytes(3000))


class Publisher(BaseHTTPRequestHandler):
    """Serves `server.content`.

    Each entry of `server.script` spoils one answer: it is a status, or a slice of the body.
    """

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers["Range"]))
        step = server.script.pop(0) if server.script else slice(None)
        resumes = self.headers["Range"] and self.headers["If-Range"] == server.tag
        start = int(self.headers["Range"][6:-1]) if resumes else 0
        if isinstance(step, int):
            self.send_error(step)
            return
        self.send_response(206 if resumes else 200)
        self.send_header("Content-Length", len(server.content) - start)
        self.send_header("ETag", server.tag)
        self.end_headers()
        self.wfile.write(server.content[start:][step])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Publisher) as server:
        server.content, server.tag, server.script, server.requests = DUMP, '"1"', [], []
        monkeypatch.setenv("RAYTRAIN_MIRROR", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("RAYTRAIN_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(fetching, "RETRY_SECONDS", (0, 0))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (NAME, "/public_datasets/data/amazon_2023/raw/review_categories/Video_Games.jsonl.gz"),
        (
            "amazon2018/all_beauty_5",
            "/public_datasets/data/amazon_v2/categoryFilesSmall/All_Beauty_5.json.gz",
        ),
        ("amazon2014/Books", "/data/amazon/productGraph/categoryFiles/reviews_Books.json.gz"),
    ],
)
def test_a_dump_is_downloaded_once(server, name, path):
    file = fetch(name)
    assert (fetch(name), file.read_bytes(), list(file.parent.iterdir())) == (file, DUMP, [file])
    assert server.requests == [(path, None)]


def test_a_dropped_connection_is_resumed(server):
    server.script = [slice(1000), 503, slice(500)]
    assert fetch(NAME).read_bytes() == DUMP
    assert [asked for _, asked in server.requests] == [
        None,
        "bytes=1000-",
        "bytes=1000-",
        "bytes=1500-",
    ]


@pytest.mark.parametrize("has_changed", [False, True])
def test_a_later_call_resumes_unless_the_file_has_changed(server, tmp_path, has_changed):
    server.script = [slice(1000), 503, 503, 503]
    with pytest.raises(RaytrainError, match="repeat the command to resume"):
        fetch(NAME)
    assert not (tmp_path / "amazon2023" / "Video_Games.jsonl.gz").exists()
    if has_changed:
        server.content, server.tag = gzip.compress(b"newer"), '"2"'
    assert fetch(NAME).read_bytes() == server.content
    assert server.requests[-1][1] == "bytes=1000-"


@pytest.mark.parametrize(
    "content", [b"<html>Sign in</html>", DUMP[:-10], b""], ids=["page", "cut", "empty"]
)
def test_a_bad_download_is_not_cached(server, content):
    server.content = content
    with pytest.raises(RaytrainError, match="not a whole gzip file"):
        fetch(NAME)
    server.content = DUMP
    assert fetch(NAME).read_bytes() == DUMP


def test_a_missing_file_is_not_retried(server):
    server.script = [404]
    with pytest.raises(RaytrainError, match="404"):
        fetch(NAME)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("yelp", "needs a sign-up"),
        ("amazon2023/VideoGames", "did you mean 'Video_Games'"),
        ("amazon2023/../../x", "has no category"),
        ("amazon2023/Books_5", "core=5"),
        ("Books", "EDITION/CATEGORY"),
    ],
)
def test_unknown_names_reach_no_server(server, name, message):
    with pytest.raises(RaytrainError, match=message):
        fetch(name)
    assert server.requests == []
