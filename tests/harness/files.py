"""Uploading and fetching files."""

import base64
import random
import socket
import urllib.parse

from .gateway import TOKEN, http

BOUNDARY = "----windrose-test-boundary"
FORM_TYPE = f"multipart/form-data; boundary={BOUNDARY}"
PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def noise(size, seed=0):
    """Bytes that nothing compresses, and that are the same for one seed."""
    return random.Random(seed).randbytes(size)


def part_head(name, file_name=None, media_type=None):
    head = f'--{BOUNDARY}\r\nContent-Disposition: form-data; name="{name}"'
    if file_name is not None:
        escaped = file_name.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
        head += f'; filename="{escaped}"\r\nContent-Type: {media_type}'
    return f"{head}\r\n\r\n".encode()


def form(files, **fields):
    """Each of `files` is a name, a type and the bytes."""
    parts = [part_head(name) + value.encode() for name, value in fields.items()]
    parts += [part_head("file", name, media_type) + content for name, media_type, content in files]
    return b"\r\n".join([*parts, f"--{BOUNDARY}--\r\n".encode()])


def upload(site, channel, *files, token=TOKEN, headers=None, **fields):
    return site.call(channel, form(files, **fields), token, {"Content-Type": FORM_TYPE} | (headers or {}))


def attach(site, channel, *files, **fields):
    """Gives the id of the new event."""
    answer = upload(site, channel, *files, **fields)
    assert answer.status == 201, answer
    return answer.json()["id"]


def urls_of(site, id, token=TOKEN):
    return [attachment["url"] for attachment in site.ask(token, "GET", f"messages/{id}").json()["attachments"]]


def fetch(site, url, headers=None, method=None):
    """Asks one gateway, whichever the URL names."""
    return http(site.api + urllib.parse.urlsplit(url).path, headers=headers, method=method)


def stored_bytes(site):
    """What the blobs of a gateway on SQLite take."""
    total = 0
    for blob in (site.folder / "data/files").glob("*"):
        try:
            total += blob.stat().st_size
        except FileNotFoundError:
            pass
    return total


def begin_upload(site, channel, length, media_type=FORM_TYPE, token=TOKEN, expect=False):
    """Sends the head of a request, and gives its socket."""
    address = urllib.parse.urlsplit(site.api)
    line = socket.create_connection((address.hostname, address.port), 30)
    headers = {"Host": address.netloc, "Authorization": f"Bearer {token}", "Content-Type": media_type}
    headers |= {"Content-Length": length} | ({"Expect": "100-continue"} if expect else {})
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    line.sendall(f"POST /api/v1/events/{channel} HTTP/1.1\r\n{head}\r\n".encode())
    return line


def status_on(line):
    with line.makefile("rb") as answer:
        return int(answer.readline().split()[1])
