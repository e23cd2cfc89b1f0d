"""Somebody with a token, who uses the `windrose` command."""

import json
import os
import subprocess

from .gateway import TOKEN


class Person:
    """frank is the administrator, and gives the others their tokens."""

    def __init__(self, gateway, name):
        self.gateway = gateway
        issued = {"token": TOKEN} if name == "frank" else Person(gateway, "frank")("token", "issue", name)
        self.token, self.token_id = issued["token"], issued.get("id")

    def command(self, *arguments):
        variables = {"WINDROSE_URL": self.gateway.api, "WINDROSE_TOKEN": self.token}
        return dict(args=[self.gateway.binary, *arguments], env=os.environ | variables, text=True)

    def run(self, *arguments, **options):
        return subprocess.run(**self.command(*arguments), capture_output=True, **options)

    def sees(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def __call__(self, *arguments):
        return json.loads(self.sees(*arguments, "--json"))

    def is_refused(self, *arguments):
        result = self.run(*arguments)
        assert result.returncode == 1, result.stdout
        return result.stderr

    def events(self, channel, *options):
        return [json.loads(line) for line in self.sees("tail", channel, "--no-follow", "--json", *options).splitlines()]

    def reads(self, channel, *options):
        return [event["text"] for event in self.events(channel, *options)]

    def notices(self):
        return [event["subject"] for event in self.events("message", "--personal")]

    def channels(self, *under):
        return [listed["channel"] for listed in self("channel", "list", *under)["channels"]]

    def subscribe(self, channel, *options):
        return self("subscription", "add", channel, *options)

    def ask(self, method, path, body=None):
        return self.gateway.ask(self.token, method, path, body)
