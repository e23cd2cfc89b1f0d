"""The console, in a real browser."""

import os
import re
from pathlib import Path
from urllib.parse import quote
from xml.sax.saxutils import escape, quoteattr

from selenium.webdriver.common.keys import Keys
import pytest

from harness import eventually, service, websub, xmpp, zephyr
from harness.gateway import link
from harness.mail import DOMAIN, letter, links_in, text_of
from harness.webhook import ALLOW_LOOPBACK

pytestmark = pytest.mark.heavy

SECRET = "food/fruit/bananas/secret"


def test_frank_makes_a_secure_channel_and_lets_alice_in_but_not_bob(with_mail, postfix, people, browse):
    site, mailbox = with_mail(rules=service.RULES), postfix.mailbox("alice")
    frank, bob = (browse(site, person) for person in people(site, "frank", "bob"))
    frank.press("Create a channel").fill("Name", SECRET).fill("Secure", True).fill("Owners", "group:nobody")
    frank.press("Create").sees("nobody is in the group").fill("Owners", "").press("Create").sees("you own it")
    frank.sees("Live").fill("Message", "Sales are up").press("Post").sees("Sales are up", "#messages")
    frank.open("/requests").sees("Nobody is waiting").run("window.isSamePage = true")

    alice = browse(site).open("/").sees("No channel is open to visitors").press("Sign in")
    alice.fill("Your address", "Alice").press("Send me a link").sees("a link is on its way")
    alice.open(links_in(mailbox.expect("Sign in to Windrose as alice"))[0]).press("Sign in as alice")
    alice.sees("secure").press("Apply for subscription", near="secret").sees("awaiting approval")
    assert "Sales" not in alice.open(f"/channels/{SECRET}").sees("This channel is secure").text()

    frank.sees(f"alice asks to read {SECRET}").sees("1", "#request-count").fill("Reason", "No", near="alice")
    bob.open(f"/channels/{SECRET}").press("Apply for subscription")
    frank.sees("2", "#request-count").sees("bob asks")
    assert frank.run("return window.isSamePage && document.querySelector('[name=reason]').value") == "No"
    frank.press("Approve", near="alice").sees("Approved")
    mailbox.expect(f"frank approved your subscription to {SECRET}")
    alice.sees("Sales are up").sees("Live")
    frank.fill("Reason", "Sales only").press("Deny").sees("Nobody is waiting")
    assert text_of(postfix.mailbox("bob").expect("frank denied")).endswith("Sales only")

    bob.open("/channels/food").sees("Live")
    news = site.publish(f"{SECRET}/europe", "Europe is down")
    site.publish("food/fruit", "Apples are in")
    alice.sees("Europe is down")
    assert bob.sees("Apples are in").all(".text") == ["Apples are in"]
    for path in ["/", "/?q=europe", "/channels/", f"/channels/{SECRET}/europe", f"/events/{news['id']}"]:
        assert not re.search("Sales|is down", bob.open(path).text()) and "europe" not in bob.text(".tree")
    bob.open("/subscriptions").sees("Sales only").open(f"/manage/{SECRET}").sees("not open to you")

    frank.open(f"/manage/{SECRET}").press("Revoke", near="alice", confirming=True).sees("Revoked")
    assert "Sales" not in alice.sees("This channel is secure").text()
    assert [browser.complaints() for browser in (frank, alice, bob)] == [[], [], []]


@pytest.mark.peers(xmpp=["prosody"])
def test_news_held_during_do_not_disturb_is_on_the_unread_page(hosting, clients, people, browse):
    site = hosting()
    [chatting], [person] = clients("bob"), people(site, "bob")
    bob = browse(site, person).open("/subscriptions")
    assert bob.chosen("Deliver by") == "Nowhere: read here or by the API"
    bob.fill("Channel", "news").fill("Deliver by", "XMPP to bob@example.org").press("Subscribe")
    bob.sees("Accept the contact request").sees("XMPP to bob@example.org", ".rows")
    bob.sees("The gateway sees the presence of bob@example.org")
    assert chatting.xmpp.client_roster[service.DOMAIN]["from"]
    bob.open("/unread").sees("You are up to date")
    chatting.online("dnd").sync()
    for channel, text in [("news/sport", "first"), ("news/weather", "rain"), ("news/sport", "second")]:
        site.publish(channel, text)
    site.wait_metric("windrose_deliveries_total", 3, adapter="service", outcome="unread")
    eventually(lambda: bob.all(".text") == ["first", "second", "rain"], bob.text)
    bob.sees("3", "#unread-count")

    bob.press("Mark as read", near="news/sport").sees("1 held")
    assert bob.all(".text") == ["rain"] and bob.text("#unread-count") == "1"
    bob.press("Mark all").sees("You are up to date")
    assert "rain" not in chatting.chat().ask("unread")
    person.subscribe("busy", "--endpoint", "xmpp:bob@example.org", "--tag", "urgent")
    site.call("busy", [dict(text="x", tags=["urgent"] * (number % 999 == 0)) for number in range(1000)])
    bob.sees("1+", "#unread-count")
    bob.open("/subscriptions").fill("Do not disturb", True).press("Save", near="Chat and presence").sees("Saved")
    site.publish("news", "wake up")
    assert not [line for line in chatting.chat().until("wake up") if "first" in line]


def test_a_person_keeps_their_subscriptions_addresses_and_tokens(with_mail, postfix, people, browse):
    site = with_mail()
    [person], elsewhere = people(site, "alice"), postfix.mailbox("alice@elsewhere.example")
    alice = browse(site, person).open("/account").fill("Add an address", elsewhere.address).press("Send it a code")
    code = re.search(r"confirm \S+ (\w+)", text_of(elsewhere.expect("alice says")))[1]
    alice.fill("The code", "wrong").press("Confirm").sees("wrong or too old").fill("The code", code).press("Confirm")
    alice.sees("Saved").open("/channels/help").fill("Deliver by", f"Email to {elsewhere.address}")
    alice.press("Subscribe").sees("active")

    def change(*presses, shown):
        alice.open("/subscriptions")
        for words in presses:
            alice.press(words)
        alice.sees(shown)

    alice.open("/subscriptions").press("Change the filter").fill("Has all these tags", "urgent").press("Save")
    alice.sees("tagged urgent")
    site.publish("help", "dull")
    change("Pause", shown="paused")
    site.publish("help", "skipped", tags=["urgent"])
    change("Resume", shown="active")
    site.publish("help", "end", tags=["urgent"])
    assert len(elsewhere.until("end")) == 1
    change("Remove", shown="You have no subscriptions")

    token = alice.open("/account").fill("What is the new", "cron").press("Make a token").sees("once").text("code")
    assert alice.all("main[data-live]") == []
    assert site.call("help", b"hi", token=token).status == 201
    alice.open("/account").press("Revoke", near="cron", confirming=True).sees("Revoked")
    assert site.call("help", b"hi", token=token).status == 401
    alice.press("Sign out").sees("signed out").open("/account").sees("Sign in to go on")


def test_an_open_page_outlasts_a_restart_and_ends_with_its_token(gateway, people, browse):
    site = gateway(http=websub.reachable()).start()
    frank, person = people(site, "frank", "alice")
    alice = browse(site, person).open("/channels/help?text=toner").sees("Nothing matches").sees("Live")
    site.kill()
    alice.sees("Reconnecting")
    site.start()
    for text in ["paper", "toner 1"]:
        site.publish("help/printers", text)
    alice.sees("toner 1").sees("Live")
    site.publish("help", "toner 2")
    assert alice.sees("toner 2").all(".text") == ["toner 2", "toner 1"]

    alice.open("/channels/help").sees("Live").fill("Message", "by keyboard" + Keys.CONTROL + Keys.ENTER)
    assert alice.sees("by keyboard", "#messages").all(".message header")[0].split()[:3] == [
        "alice",
        "verified",
        "Console",
    ]
    frank("token", "revoke", person.token_id)
    assert "toner" not in alice.sees("Nothing here").sees("Sign in", ".who").text()


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_hostile_text_from_every_protocol_stays_text(name, with_mail, postfix, log_in, web, people, browse):
    def hostile(field):
        return f"\"'><img src=x onerror=alert(1)><script>{field}()"

    room, feed = log_in("carol").join(name), web.serve("/feed", websub.atom())
    links = [
        link("classes", "campus", [name], "{channel}", direction="in"),
        link("rooms", "bot", [name], xmpp.ROOM_REMOTE, direction="in"),
        link("feed", "hub", [name], feed, poll_every="1s"),
    ]
    site = with_mail(zephyr.adapter(), xmpp.adapter(), websub.adapter(), *links, rules=service.RULES).wait_up()
    owner, alice = people(site, "frank", "alice")
    frank = browse(site, owner).open(f"/channels/{name}").sees("Live")
    web.wait("GET", "/feed", 2)

    zephyr.send(name, hostile("instance"), f"{hostile('signature')}\0{hostile('notice')}".encode())
    room.say(hostile("line"), f"<thread>{escape(hostile('thread'))}</thread>")
    entry = f"<id>tag:1</id><title>{escape(hostile('title'))}</title>"
    entry += f"<author><name>{escape(hostile('author'))}</name></author>"
    entry += f"<content>{escape(hostile('entry'))}</content><category term={quoteattr(hostile('category'))}/>"
    web.serve("/feed", websub.atom().replace("</feed>", f"<entry>{entry}</entry></feed>"))
    mail = letter('"<b>name</b>" <dave@example.org>', f"{name}@{DOMAIN}", hostile("mail"), hostile("subject"))
    mail.add_attachment(b"x", "image", "svg+xml", filename=hostile("file"))
    postfix.send(mail)
    text = f"javascript:alert(1) https://a.example/'onclick=x\r\rdata: {hostile('text')}"
    site.publish(f"{name}/{hostile('channel')}", text, tags=[hostile("tag")], key=hostile("key"))
    frank.fill("Message", hostile("console")).press("Post")
    made = f"made/{hostile('made')}"
    owner.ask(
        "POST",
        "channels/" + quote(made),
        dict(secure=True, title=hostile("heading"), description=hostile("about")),
    )
    alice.subscribe(made, "--text", hostile("filter"))
    owner.subscribe(name, "--tag", hostile("wanted"))
    owner("token", "issue", "frank", "--label", hostile("label"))

    for field in "instance notice line title entry mail subject file text tag channel console".split():
        frank.sees(hostile(field))
    shown, pages = "", [
        None,
        f"/channels/{name}",
        "/",
        "/requests",
        "/subscriptions",
        "/account",
        "/admin",
        "/admin/audit",
    ]
    pages += [
        f"/channels/{made}",
        f"/manage/{made}",
        f"/?q={hostile('query')}",
        f"/admin/explain?action=own&as={hostile('who')}",
    ]
    for path in pages + [f"/events/{event['id']}" for event in site.events(name)]:
        shown += (frank.open(path) if path else frank).text()
        assert frank.all("main :is(img, script, b, [onerror], [onclick], [href^=javascript])") == [], path
    for field in "signature thread key heading about made wanted label query".split():
        assert hostile(field) in shown, field
    assert "<b>name</b>" in shown and frank.complaints() == []


@pytest.mark.peers(xmpp=["prosody"])
def test_an_administrator_finds_what_is_wrong_and_replays_a_dead_letter(gateway, hook, people, browse):
    site = gateway(
        xmpp.adapter(server="127.0.0.1:9"), link("rooms", "bot", ["help"], xmpp.ROOM_REMOTE), http=ALLOW_LOOPBACK
    ).start()
    (admin, alice), receiver = people(site, "frank", "alice"), hook()
    alice.subscribe("help", "--endpoint", receiver.url)
    eventually(lambda: alice("subscription", "list")["subscriptions"][0]["state"] == "active", "consent")
    receiver.statuses.append(400)
    event = site.publish("help", "refused once")
    site.wait_metric("windrose_dead_letters", 1)

    frank = browse(site, admin).open("/admin").sees("that are not up: 2").sees("1 event,").sees("Last error")
    frank.press("Dead letters: 1").sees("400").press("Replay", near="400").sees("being sent again")
    receiver.wait_for(1)
    frank.open("/admin/trace").fill("The event's id", event["id"]).press("Trace", near="id").sees("Link rooms").sees(
        "waiting"
    )
    frank.open("/admin/explain").fill("Channel", "help").press("Explain", near="Who").sees("Denied: publish of")
    frank.fill("Who", "alice").press("Explain", near="Who").sees("The link rooms would carry it")
    assert site.call("help", b"hi", token=None).status == 401
    frank.open("/admin/audit")
    eventually(lambda: "refused" in frank.text("tbody tr"), "the refusal to head the river")


@pytest.mark.peers(zephyr=["plain"], xmpp=["prosody"])
def test_every_page_is_accessible_wide_and_narrow_light_and_dark(with_mail, postfix, clients, hook, people, browse):
    """With SCREENSHOTS set to a folder, it also saves a picture of each."""
    links = [
        link("pager", "mail", ["ops"], "mailto:oncall@example.org"),
        link("rooms", "bot", ["ops"], xmpp.ROOM_REMOTE),
    ]
    adapters = [service.adapter(), websub.adapter(), zephyr.adapter(), xmpp.adapter(server="127.0.0.1:9")]
    rules = service.RULES + '[channel.help]\npublish = ["anyone", "link:*"]\n[channel.ops]\nowners = ["frank"]'
    site = with_mail(*adapters, *links, link("classes", "campus", ["help"], "{channel}"), rules=rules)
    event = furnish(site, postfix, clients, hook(), *people(site, "frank", "alice", "bob"))
    browser = browse(site)
    pages = [
        "/sign-in",
        "/channels/vault",
        "/",
        "/channels/help",
        "/channels/help/printers?text=x",
        f"/channels/{SECRET}",
    ]
    pages += [
        "/subscriptions",
        "/unread",
        "/requests",
        "/account",
        "/new",
        "/manage/staff",
        "/manage/ops",
        f"/events/{event}",
        f"/events/{event}/correct",
        f"/events/{event}/delete",
        f"/threads/{site.events('help')[0]['id']}",
        "/inbox",
        "/inbox/with/alice",
        f"/channels/{SECRET}/europe",
    ]
    pages += [
        "/admin",
        "/admin/dead",
        "/admin/trace",
        "/admin/explain?as=bob&action=publish&channel=ops",
        "/admin/audit",
    ]
    faults = {}
    for number, path in enumerate(pages):
        if path == "/":
            browser.sign_in(people(site, "frank")[0].token)
        browser.open(path)
        for width, scheme in [(1280, "light"), (360, "dark")]:
            browser.view(width, scheme)
            faults[path, width] = browser.faults()
            if "SCREENSHOTS" in os.environ:
                browser.photograph(Path(os.environ["SCREENSHOTS"]) / f"{width}-{number:02}.png")
    assert {page: found for page, found in faults.items() if found} == {} and browser.complaints() == []


def furnish(site, postfix, clients, receiver, frank, alice, bob):
    """Gives every page something to show. Returns an event's id."""
    alice("channel", "create", SECRET, "--secure")
    frank.ask("POST", "channels/staff", dict(secure=True, title="Staff only"))
    frank("subscription", "approve", alice.subscribe("staff")["id"])
    bob.subscribe("staff", "--endpoint", "mailto:bob@example.org")
    frank.subscribe("help", "--endpoint", "xmpp:frank@example.org")
    frank.subscribe("ops", "--endpoint", "mailto:frank@example.org?digest=daily", "--tag", "urgent")
    frank.subscribe("ops", "--endpoint", receiver.url)
    eventually(
        lambda: all(it["state"] == "active" for it in frank("subscription", "list", "ops")["subscriptions"]), "consent"
    )
    receiver.statuses.append(400)
    [carol] = clients("carol")
    eventually(
        lambda: site.metric("windrose_adapter_up", adapter="campus")
        and site.metric("windrose_adapter_up", adapter="service"),
        "peers",
    )
    to, room = f"help+printers@{DOMAIN}", carol.room("help").join()
    said = [
        lambda: postfix.send(
            letter("hp4@devices.example", to, "Black toner is at 3%.", "Toner low on floor 2"), signed=False
        ),
        lambda: zephyr.zwrite("help", "printers", "Is there a spare cartridge somewhere? My thesis is due at five."),
        lambda: room.say("[printers] Cupboard by the lift, top shelf."),
        lambda: site.publish(
            "help/network",
            "Back to normal: https://status.example.org/42",
            subject="Wi-Fi in the library",
            tags=["resolved"],
        ),
    ]
    for count, say in enumerate(said, 1):
        say()
        site.channel("help").wait_for(count)
    toner = site.events("help")[0]["id"]
    ordered = site.call("help", dict(text="I have ordered two more.", reply_to=toner), alice.token).json()["id"]
    site.publish("help", "Thank you. They come on Friday.", reply_to=ordered)
    for person, reactions in (frank, ["👍"]), (bob, ["👍", "🎉"]):
        person.ask("PUT", f"messages/{ordered}/reactions", dict(reactions=reactions))
    site.publish("message", "Do you have the key to the store room?", recipient="alice")
    for person, text in (alice, "It is in my top drawer."), (bob, "Could you look at my request?"):
        site.call("message", dict(text=text, recipient="frank"), person.token)
    site.publish("food/fruit/apples", "Granny Smith are in")
    event = site.publish("ops/disks", "/var is 91% full", tags=["urgent"])["id"]
    site.wait_metric("windrose_dead_letters", 1)
    return event
