import hashlib

import pytest

from kbtools.errors import NetworkError
from kbtools.files.download import download

CONTENT = bytes(range(256)) * 400
CHECKED = f"/file.bin#sha256={hashlib.sha256(CONTENT).hexdigest()}"


def flaky(request):
    """Drops each connection after 40,000 bytes, and honours Range."""
    start = int(request.headers.get("Range", "bytes=0-")[6:-1])
    request.send(CONTENT[start : start + 40_000], 206 if start else 200, len(CONTENT) - start, ETag='"one"')


def test_a_dropped_download_resumes_and_is_then_cached(server, tmp_path):
    server.respond = flaky
    for _ in range(2):
        assert download(server.url + CHECKED, tmp_path, "").read_bytes() == CONTENT
    assert [request.headers["Range"] for request in server.requests] == [None, "bytes=40000-", "bytes=80000-"]


def test_a_file_that_changed_midway_is_fetched_whole(server, tmp_path):
    def respond(request):
        if request.headers["If-Range"] == '"one"':
            return request.send(b"the new file", ETag='"two"')
        return flaky(request)

    server.respond = respond
    assert download(f"{server.url}/file.bin", tmp_path, "").read_bytes() == b"the new file"


def test_a_wrong_checksum_is_not_cached(server, tmp_path):
    server.respond = lambda request: request.send(b"an error page")
    with pytest.raises(NetworkError, match=r"wrong SHA-256.*Try this"):
        download(server.url + CHECKED, tmp_path, "Try this.")
    server.respond = lambda request: request.send(CONTENT)
    assert download(server.url + CHECKED, tmp_path, "").read_bytes() == CONTENT


@pytest.mark.parametrize(("status", "requests"), [(404, 1), (503, 4)])
def test_only_passing_failures_are_retried_and_secrets_stay_out_of_errors(server, tmp_path, status, requests):
    server.respond = lambda request: request.send(status=status)
    with pytest.raises(NetworkError, match=f"HTTP {status}") as caught:
        download(f"{server.url.replace('//', '//me:secret@')}/file?token=secret", tmp_path, "")
    assert len(server.requests) == requests
    assert "secret" not in str(caught.value)
