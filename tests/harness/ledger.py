"""Comparing what was accepted with what arrived, outside the gateway."""

import json
import urllib.parse
from http.client import HTTPException

from . import eventually
from .gateway import TOKEN, http


def audit(place, accepted, arrived):
    """Returns the number of repeats."""
    firsts, known = list(dict.fromkeys(arrived)), set(accepted)
    invented, lost = sorted(set(firsts) - known), sorted(known - set(firsts))
    assert not invented, f"{place} got what nobody sent it: {invented[:10]}"
    assert not lost, f"{place} lost {len(lost)} of {len(known)}: {lost[:10]}"
    misplaced = [(got, due) for got, due in zip(firsts, accepted) if got != due]
    assert not misplaced, f"{place} got them out of order: {misplaced[:10]}"
    return len(arrived) - len(firsts)


def post_until_accepted(urls, channel, text, key=None, **fields):
    """As a careful sender does: with one key, to each gateway in turn. Returns the receipt."""
    headers = {"Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json", "Idempotency-Key": key or text}

    def receipt_from(url):
        try:
            path = f"/api/v1/events/{urllib.parse.quote(channel)}"
            answer = http(url + path, json.dumps({"text": text} | fields).encode(), headers, patience=3)
        except (OSError, HTTPException):
            return None
        assert answer.status in (200, 201, 503), answer
        return None if answer.status == 503 else answer.json()

    return eventually(lambda: next(filter(None, map(receipt_from, urls)), None), f"{text} to be accepted")


def delete_until_gone(gateway, id):
    def is_deleted():
        try:
            status = gateway.ask(TOKEN, "DELETE", f"messages/{id}").status
        except (OSError, HTTPException):
            return False
        # A try whose answer was lost has deleted it already.
        assert status in (200, 404, 503), status
        return status != 503

    eventually(is_deleted, f"{id} to be deleted")
