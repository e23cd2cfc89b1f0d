"""Somebody at the console, with no browser."""

import html
import re
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

from .gateway import Answer


class Visitor:
    """Keeps its cookie, and follows no redirect."""

    def __init__(self, base, source="127.0.0.1", **headers):
        self.base, self.source, self.headers = base, source, headers

    def ask(self, path, form=None, **headers):
        connection = HTTPConnection(urlsplit(self.base).netloc, source_address=(self.source, 0))
        headers = {name: value for name, value in ({"Origin": self.base} | self.headers | headers).items() if value}
        body = None if form is None else urlencode(form)
        connection.request("GET" if form is None else "POST", path.removeprefix(self.base), body, headers)
        with connection.getresponse() as response:
            if cookie := response.headers["Set-Cookie"]:
                self.headers["Cookie"] = cookie.split(";")[0]
            return Answer(response.status, response.headers, response.read())

    def sign_in(self, token):
        assert self.ask("/sign-in", {"token": token}).status == 303
        return self

    def name(self):
        return (re.findall("Account of </span><bdi>(.*?)<", self.ask("/").body.decode()) or [None])[0]

    def follow(self, path, label, pattern):
        """What matches on each page of a list."""
        pages = []
        while path:
            page = self.ask(html.unescape(path)).body.decode()
            pages.append(re.findall(pattern, page))
            path = (re.findall(f'href="([^"]*)">{label}', page) or [None])[0]
        return pages
