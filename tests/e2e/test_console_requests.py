"""The console's sessions, guards and paging, by plain requests."""

import re
import subprocess

import pytest

from harness import eventually, service, xmpp, zephyr
from harness.gateway import BINARY, OPEN_RULES, TOKEN
from harness.mail import links_in
from harness.visitor import Visitor


def test_with_no_settings_the_printed_link_signs_the_administrator_in_once(tmp_path, cleanup):
    anywhere = {f"WINDROSE_{table}__LISTEN": "127.0.0.1:0" for table in ("HTTP", "METRICS")}
    trial = cleanup.enter_context(
        subprocess.Popen([BINARY], cwd=tmp_path, env=anywhere, stdout=subprocess.PIPE, text=True)
    )
    cleanup.callback(trial.terminate)
    url = next(line.strip() for line in trial.stdout if line.startswith("http"))
    first, second = (Visitor(url.split("/sign-in")[0]) for _ in range(2))
    assert [visitor.ask(url).status for visitor in (first, second)] == [303, 400]
    assert (first.name(), first.ask("/admin").status, second.name()) == ("admin", 200, None)


@pytest.mark.parametrize("url, flags", [(None, ""), ("https://gateway.example.org", "; Secure")])
def test_the_cookie_is_kept_from_scripts_and_other_sites_and_is_no_token(gateway, url, flags):
    site = gateway(http=url and {"public_url": url}).start()
    frank = Visitor(site.api)
    assert frank.ask("/sign-in", {"token": "wrong"}).status == 400
    answer = frank.ask("/sign-in", {"token": f" {TOKEN}\n", "back": "//evil.example"})
    assert (
        answer.headers["Set-Cookie"].endswith(f"; HttpOnly; SameSite=Lax{flags}") and answer.headers["Location"] == "/"
    )
    cookie = frank.headers["Cookie"]
    name, secret = cookie.split("=")
    assert site.call("help", token=secret).status == 401 and frank.ask("/api/v1/status").status == 401
    assert Visitor(site.api, Cookie=f"{name}={TOKEN}").name() is None
    assert secret not in site.log_file.read_text() and frank.ask("/sign-out", {}).status == 303
    assert Visitor(site.api, Cookie=cookie).name() is None


def test_no_form_is_taken_from_another_site_and_every_page_has_the_policy(gateway):
    site = gateway().start()
    frank, post = Visitor(site.api).sign_in(TOKEN), {"once": "1", "text": "two\r\nlines"}
    for headers in [
        {"Origin": "http://evil.example"},
        {"Origin": "null"},
        {"Origin": None},
        {"Sec-Fetch-Site": "same-site"},
    ]:
        for path in ["/channels/help", "/sign-out", "/sign-in"]:
            assert frank.ask(path, post | {"token": TOKEN}, **headers).status == 403
    assert [frank.ask("/channels/help", post).status for _ in range(2)] == [303, 303]
    assert site.channel("help").received() == ["two\nlines"]
    for path in ["/", "/channels/help", "/events/nonsense"]:
        policy = frank.ask(path).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and not re.search(r"unsafe|\*|http", policy)


def test_a_visitor_gets_what_anyone_may_and_a_user_nothing_of_an_administrators(gateway, people):
    site = gateway(
        rules=OPEN_RULES + '[channel.news]\nsubscribe = ["anyone"]\n[channel.tips]\npublish = ["anyone"]'
    ).start()
    ids = [site.publish(channel, f"about {channel}")["id"] for channel in ("news", "help", "tips")]
    stranger, alice = Visitor(site.api), Visitor(site.api).sign_in(people(site, "alice")[0].token)
    assert stranger.follow("/", "More", 'title="(.*?)"') == [["news"]]
    assert [stranger.ask(f"/events/{id}").status for id in ids] == [200, 404, 404]
    assert stranger.ask("/channels/help").body.replace(b"help", b"none") == stranger.ask("/channels/none").body
    assert b"about tips" not in stranger.ask("/channels/tips").body
    posts = [stranger.ask(f"/channels/{it}", {"once": "1", "text": "hi"}).status for it in ("tips", "news")]
    assert posts == [303, 403] and b"about" not in stranger.ask("/live?channel=help&after=0000000000000000").body
    for path in ["/admin", "/admin/dead", "/admin/audit", "/admin/explain", "/admin/trace", "/manage/help"]:
        assert (stranger.ask(path).status, alice.ask(path).status) == (401, 403)
    assert alice.ask("/admin/dead/purge", {}).status == 403


def test_a_token_made_at_the_console_ends_with_the_one_that_signed_in(gateway, people):
    site = gateway().start()
    frank, person = people(site, "frank", "alice")
    alice = Visitor(site.api).sign_in(person.token)
    assert alice.ask("/account/tokens", {"days": 91}).status == 400
    made = re.search(r"wr_\w+", alice.ask("/account/tokens", {"days": 1}).body.decode())[0]
    heir = Visitor(site.api).sign_in(made)
    assert heir.name() == "alice" and site.ask(made, "POST", "tokens", {"principal": "alice", "ttl": 60}).status == 403
    assert Visitor(site.api).sign_in(TOKEN).ask("/account/tokens", {"days": 91}).status == 400
    earlier = Visitor(site.api, Cookie=heir.headers["Cookie"])
    assert (heir.sign_in(made).name(), earlier.name()) == ("alice", None)
    frank("token", "revoke", person.token_id)
    assert (alice.name(), heir.name(), site.call("help", token=made).status) == (None, None, 401)


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_a_link_goes_only_to_a_principal_never_by_zephyr_and_works_once(with_mail, postfix, log_in):
    site, chats = with_mail(zephyr.adapter(), xmpp.adapter()).wait_up(), log_in("bob").chats()
    visitor, stranger = Visitor(site.api), postfix.mailbox("zoe@elsewhere.example")

    def ask(scheme, address):
        return visitor.ask("/sign-in/link", {"scheme": scheme, "address": address}, Host="evil.example").status

    assert [ask("zephyr", zephyr.principal("bob")), ask("mailto", stranger.address), ask("xmpp", "bob")] == [
        400,
        303,
        303,
    ]
    [url] = re.findall(r"http://\S+", chats.wait_for(1)[0])
    secret = url.rsplit("/", 1)[1]
    assert url.startswith(site.api) and visitor.ask(url).status == 200 and visitor.name() is None
    assert visitor.ask(f"/sign-in/start/{secret}").status == 404 and site.call("help", token=secret).status == 401
    assert secret not in repr([site.log(), site.audit(), site.events("", audience="personal")])
    assert [visitor.ask(url, {}).status, visitor.name(), Visitor(site.api).ask(url, {}).status] == [303, "bob", 400]
    assert [ask("mailto", "alice@example.org") for _ in range(6)] == [303] * 5 + [429]
    assert links_in(postfix.mailbox("alice").expect("Sign in")) and stranger.received() == []


@pytest.mark.parametrize("back, led_to", [("/channels/a?text=b;c", "/channels/a?text=b;c"), ("//evil.example", "/")])
def test_a_link_leads_back_to_the_page_that_asked_for_a_sign_in(with_mail, postfix, back, led_to):
    visitor = Visitor(with_mail().api)
    visitor.ask("/sign-in/link", {"scheme": "mailto", "address": "alice", "back": back})
    [url] = links_in(postfix.mailbox("alice").expect("Sign in"))
    assert "?" not in url and visitor.ask(url, {}).headers["Location"] == led_to and visitor.name() == "alice"


@pytest.mark.peers(zephyr=["plain"])
def test_only_a_trusted_proxy_names_the_user(gateway):
    site = gateway(http={"trusted_proxies": ["127.0.0.2/32"], "user_header": "X-Remote-User"}).start()

    def visitor(source, user):
        return Visitor(site.api, source, **{"X-Remote-User": user})

    assert [visitor("127.0.0.2", user).name() for user in ("alice", zephyr.principal("bob"), "(null)")] == [
        "alice",
        "bob",
        None,
    ]
    assert (
        visitor("127.0.0.1", "frank").name() is None
        and visitor("127.0.0.2", "frank").ask("/api/v1/status").status == 401
    )
    assert visitor("127.0.0.2", "eve@elsewhere.example").ask("/").status == 403


def test_the_console_can_be_turned_off(gateway):
    site = gateway(http={"console": False}).start()
    assert (Visitor(site.api).ask("/sign-in").status, site.ask(TOKEN, "GET", "status").status) == (404, 200)


def test_the_root_is_the_tree_for_people_and_the_list_of_versions_for_zaqars_clients(gateway):
    visitor = Visitor(gateway().start().api)
    asked = [{}, {"Accept": "text/html,application/json"}, {"Accept": "application/json"}, {"Client-ID": "1"}]
    assert [visitor.ask("/", **headers).status for headers in asked] == [200, 200, 300, 300]
    assert [visitor.ask("/nope", **headers).body[:1] for headers in asked[:2]] == [b"{", b"<"]


def test_pages_hold_every_channel_and_message_once(gateway):
    site = gateway(rules=service.RULES).start()
    names = [f"tree/{number:03}" for number in range(230)]
    for number, name in enumerate(names):
        site.ask(TOKEN, "POST", f"channels/{name}") if number % 3 else site.publish(name, "hi")
    assert (
        site.call("busy", [{"text": f"n{number}", "tags": ["odd"] * (number % 2)} for number in range(120)]).status
        == 201
    )
    frank = Visitor(site.api).sign_in(TOKEN)
    pages = frank.follow("/?under=tree", "More channels", 'title="(tree/.*?)"')
    assert sum(pages, []) == names and len(pages) == 3
    assert frank.follow("/?q=TREE/22", "More channels", 'title="(tree/.*?)"') == [names[220:]]
    for query, numbers in [("", range(119, -1, -1)), ("?tags=odd", range(119, -1, -2))]:
        pages = frank.follow(f"/channels/busy{query}", "Older messages", r">n(\d+)<")
        assert sum(pages, []) == list(map(str, numbers)) and len(pages[0]) == 50
    eventually(lambda: len(frank.follow("/admin/audit?channel=busy", "Older entries", "<tr>")) == 2, "the river")
