"""A scan that is mailed through Postfix reaches every kind of reader whole."""

import hashlib
import re

import feedparser
import pytest

from harness import eventually, websub, xmpp, zephyr
from harness.cluster import holdings
from harness.files import fetch, noise
from harness.gateway import TOKEN, http, link
from harness.mail import DOMAIN, letter

pytestmark = [pytest.mark.peers(zephyr=["krb5"], xmpp=["prosody"]), pytest.mark.heavy]

SCAN = noise(7_000_000)


@pytest.mark.parametrize("store", ["sqlite", "nats"])
def test_a_mailed_scan_reaches_every_reader_and_outlasts_a_kill(
    store, name, gateway, with_mail, postfix, log_in, listen, hook, people, nats
):
    nodes = nats() if store == "nats" else None
    klass, room, mailbox, webhook = listen(name), log_in("carol").join(name), postfix.mailbox("bob"), hook()
    links = [link("classes", "campus", [name], "{channel}"), link("rooms", "bot", [name], xmpp.ROOM_REMOTE)]
    tables = [zephyr.adapter(), xmpp.adapter(), websub.adapter(), *links]
    site = with_mail(*tables, *[nodes.table("a")] if nodes else []).wait_up()
    [bob] = people(site, "bob")
    for endpoint in (mailbox.endpoint, webhook.url):
        bob.subscribe(name, "--endpoint", endpoint)
    eventually(lambda: {it["state"] for it in bob("subscription", "list")["subscriptions"]} == {"active"}, "both")

    mail = letter("alice@example.org", f"{name}@{DOMAIN}", "The invoice")
    mail.add_attachment(SCAN, "application", "pdf", filename="scan.pdf")
    postfix.send(mail)
    [attached] = mailbox.expect("The invoice").iter_attachments()
    assert (attached.get_filename(), attached.get_content_type()) == ("scan.pdf", "application/pdf")
    [notice] = klass.wait_for(1)
    feed = http(f"{site.api}/websub/topics/{name}", headers={"Authorization": f"Bearer {TOKEN}"})
    urls = [
        re.fullmatch(r"The invoice\nscan.pdf \(7.0 MB\)\s(\S+)", notice)[1],
        room.wait_for(2)[1],
        webhook.wait_for(1)[0].json()["attachments"][0]["url"],
        feedparser.parse(feed.body).entries[0].enclosures[0].href,
    ]
    assert len(set(urls)) == 4 and "wrurl_" not in site.log_file.read_text()

    if nodes:
        serving = gateway(nodes.table("b"), *tables).start()
        eventually(lambda: "b" in holdings(site), "the second gateway to join")
    site.kill()
    serving = serving if nodes else site.start()
    copies = [attached.get_content(), *(fetch(serving, url).body for url in urls)]
    assert {hashlib.sha256(copy).digest() for copy in copies} == {hashlib.sha256(SCAN).digest()}
