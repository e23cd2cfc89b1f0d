"""Other people's hubs and subscribers."""

import os
import subprocess

import pytest

from harness import eventually, websub, xmpp, zephyr
from harness.gateway import ROOT, TOKEN, link

PUBLIC = '[channel.news]\nsubscribe = ["anyone"]'
NODE_SUBSCRIBER = """
    const [topic, hub, port] = process.argv.slice(1);
    const client = require("pubsubhubbub").createServer({callbackUrl: `http://127.0.0.1:${port}/`});
    client.on("subscribe", () => console.log("subscribe")).on("feed", news => console.log(String(news.feed)));
    client.on("listen", () => client.subscribe(topic, hub)).listen(Number(port), "127.0.0.1");
"""


@pytest.fixture
def run(cleanup, tmp_path):
    def start(*command):
        output, variables = tmp_path / "output", {"NODE_PATH": str(websub.TOOLS / "node_modules"), "no_proxy": "*"}
        streams = dict(stdin=subprocess.PIPE, stdout=cleanup.enter_context(output.open("w")), bufsize=0)
        process = websub.start(
            cleanup, [*command, str(websub.free_port())], cwd=tmp_path, env=os.environ | variables, **streams
        )
        process.says = lambda words, count=1: eventually(lambda: output.read_text().count(words) >= count, words)
        return process

    return start


def test_flask_websubs_subscriber_subscribes_renews_and_leaves(with_hub, run):
    site = with_hub(PUBLIC)
    peer = run(websub.TOOLS / "bin/python", "-B", ROOT / "tests/lab/flask_websub_peer.py", site.topics + "news")
    peer.says("subscribe")
    event = site.publish("news", "hello")
    peer.says(">hello</content>")
    site.ask(TOKEN, "DELETE", f"messages/{event['id']}")
    peer.says("</at:deleted-entry>")
    peer.stdin.write(b"renew\n")
    peer.says("subscribe", 2)
    peer.stdin.write(b"unsubscribe\n")
    peer.says("unsubscribe")


def test_nodes_pubsubhubbub_subscribes(with_hub, run):
    site = with_hub(PUBLIC)
    peer = run("node", "-e", NODE_SUBSCRIBER, site.topics + "news", site.hub)
    peer.says("subscribe")
    event = site.publish("news", "hello")
    peer.says(">hello</content>")
    site.ask(TOKEN, "DELETE", f"messages/{event['id']}")
    peer.says("</at:deleted-entry>")


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_a_post_through_flask_websubs_hub_reaches_a_class_and_a_node(
    with_hub, web, name, listen, log_in, tmp_path, cleanup
):
    def serve(entry):
        feed = websub.atom("old", links=entry).replace("<feed", '<feed xmlns:g="urn:geo"')
        # The gateway's own polls never see the post, so it can only have come through the hub.
        web.pages["/feed"] = lambda request: (
            200,
            headers,
            websub.atom("old") if "Windrose" in request.headers["User-Agent"] else feed,
        )

    klass, node = listen(name), log_in("carol").node(name).create().subscribe()
    hub, topic = websub.flask_hub(tmp_path, cleanup), web.url + "/feed"
    headers = {"Content-Type": websub.ATOM, "Link": f'<{hub}>; rel="hub", <{topic}>; rel="self"'}
    serve(
        """<entry><id>tag:new</id><title>Hello</title><link href="/new"/><g:point>1 2</g:point>
        <content type="html">&lt;p>Grüße &lt;b>aus&lt;/b> Köln</content></entry>"""
    )
    links = (
        link("blog", "hub", [name], topic),
        link("classes", "campus", [name], "{channel}"),
        link("nodes", "bot", [name], xmpp.NODE_REMOTE),
    )
    with_hub(zephyr.adapter(), xmpp.adapter("gateway"), *links).wait_up()
    eventually(lambda: len(web.got("GET", "/feed")) > 1, "the poll that follows the verification", 60)
    assert websub.post_form(hub, mode="publish", topic=topic).status == 202

    assert klass.wait_for(1)[0].endswith(f"Hello\nGrüße aus Köln\n{web.url}/new")
    entry = eventually(node.notified, "the item")[0].find("{*}entry")
    assert [entry.findtext(field) for field in ("{*}id", "{urn:geo}point")] == ["tag:new", "1 2"]
