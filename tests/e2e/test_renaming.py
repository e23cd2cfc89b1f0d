"""An adapter that is given another name keeps all that it has given out."""

import base64
import hmac
import shutil

import pytest

from harness import eventually, websub, zaqar
from harness.gateway import ROOT, TOKEN
from harness.mail import WITHOUT_MTA, connect, letter

FORMAT_1 = ROOT / "tests/data/stored/format-1"


def rename(site, **names):
    settings = site.settings.read_text()
    for old, new in names.items():
        settings = settings.replace(f"[adapter.{old}]", f"[adapter. {new}]")
    site.settings.write_text(settings)


@pytest.mark.parametrize("how", ["reload", "restart"])
@pytest.mark.parametrize("names", [dict(api="rest", hub="push", mail="post"), dict(api="hub", hub="mail", mail="api")])
def test_secrets_callbacks_addresses_and_deletions_outlast_a_rename(with_hub, web, hook, people, names, how):
    site, receiver = with_hub(WITHOUT_MTA), hook()
    [frank] = people(site, "frank")
    id = frank.subscribe("help", "--endpoint", receiver.url)["id"]
    eventually(lambda: frank("subscription", "show", id)["state"] == "active", "consent")
    form = dict(mode="subscribe", topic=site.topics + "help", callback=web.url + "/cb", verify="sync")
    assert websub.post_form(site.hub, **form).status == 204
    address = frank("posting-address", "issue", "help")["address"]
    once = site.call("other", b"once", headers={"Idempotency-Key": "k"}).json()
    queue = zaqar.connect(site.api, TOKEN).queue("jobs")
    deleted, _ = zaqar.post(queue, "deleted", "kept")
    queue.delete_messages(deleted)
    url = queue.signed_url(methods=["GET"])
    signed = dict(
        URL_Signature=url["signature"], URL_Expires=url["expires"], URL_Methods="GET", URL_Paths=url["paths"][0]
    )

    rename(site, **names)
    if how == "reload":
        assert site.reload()[-1]["message"] == "reloaded"
    else:
        site.stop()
        site.start()

    connect(site).send_message(letter("nas@elsewhere.example", address, "By the old address"))
    assert b"By the old address" in web.wait("POST", "/cb")[0].body
    [post] = receiver.wait_for(1)
    secret = base64.b64decode(receiver.confirmations[0]["secret"].removeprefix("whsec_"))
    covered = f"{post.headers['webhook-id']}.{post.headers['webhook-timestamp']}.".encode() + post.body
    assert (
        post.headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(secret, covered, "sha256")).decode()
    )
    assert site.call("other", b"once", headers={"Idempotency-Key": "k"}).json()["id"] == once["id"]
    listed = zaqar.ask(site.api, "GET", "queues/jobs/messages", **signed).json()["messages"]
    assert [message["body"] for message in listed] == ["kept"]


def test_a_rename_may_come_with_the_upgrade(gateway):
    site = gateway(WITHOUT_MTA)
    shutil.copytree(FORMAT_1, site.folder / "data")
    rename(site, api="rest")
    assert zaqar.ask(site.start().api, "GET", "queues/jobs", X_Auth_Token=TOKEN).json()["owner"] == "ci"
