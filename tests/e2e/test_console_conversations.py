"""Reading and answering at the console, in a real browser."""

import base64
import signal

import pytest

from harness import eventually, service, websub
from harness.files import PNG
from harness.mail import DOMAIN, letter

pytestmark = pytest.mark.heavy

WIDTHS = pytest.mark.parametrize("width", [1280, 360])
THREADS = """return [...document.querySelectorAll('.thread')].map(
    (thread) => [...thread.querySelectorAll('.text, .gone')].map((it) => it.innerText))"""
HAND_OVER = """
    const [kind, name, bytes] = arguments;
    const transfer = new DataTransfer();
    transfer.items.add(new File([Uint8Array.from(atob(bytes), (it) => it.charCodeAt())], name, {type: "image/png"}));
    const options = {bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer};
    document.querySelector("textarea").dispatchEvent(new (kind == "paste" ? ClipboardEvent : DragEvent)(kind, options));
"""
SHOW_TAB = """
    Object.defineProperty(document, "hidden", {value: !arguments[0], configurable: true});
    document.dispatchEvent(new Event("visibilitychange"));
"""


def has_threads(browser, *threads):
    eventually(lambda: browser.run(THREADS) == list(threads), lambda: f"{threads}; there are {browser.run(THREADS)}")


def say(person, channel, text, **fields):
    answer = person.gateway.call(channel, dict(text=text, **fields), person.token)
    assert answer.status == 201, answer.body
    return answer.json()["id"]


@WIDTHS
def test_people_answer_correct_react_and_delete_and_all_see_it_live(gateway, people, browse, width):
    site = gateway(rules=service.RULES + '[channel.help]\nowners = ["olga"]').start()
    ann, ben, olga = people(site, "ann", "ben", "olga")
    question = say(ann, "help/printers", "No tonr")
    say(ann, "help", "Lunch?")
    watcher, actor = browse(site, olga), browse(site, ben)
    for browser in watcher, actor:
        browser.view(width)
        browser.open("/channels/help").sees("Live")

    assert set(actor.all("footer :is(a, summary)")) == {"React", "Reply"}
    actor.press("Reply", near="No tonr").sees("Thread in help/printers")
    actor.fill("Reply to ann, for all who read help/printers", "Orderd").press("Post")
    has_threads(actor, ["No tonr", "Orderd"])
    has_threads(watcher, ["No tonr", "Orderd"], ["Lunch?"])
    [reply] = ann.ask("GET", f"messages/{question}").json()["replies"]
    say(ann, "help", "waves", action=True, reply_to=reply)
    say(ann, "help", "No toner", replaces=question)
    has_threads(actor, ["No toner", "Orderd", "* ann waves"])
    assert "to ben" in actor.all("header")[-1]

    actor.press("Correct", near="Orderd").sees("Your message in help/printers")
    assert actor.value("Your message") == "Orderd"
    actor.fill("Your message", "Ordered").press("Save").sees("Corrected.")
    actor.press("React", near="No toner").press("🎉", near="No toner").sees("🎉 1")
    has_threads(watcher, ["No toner", "Ordered", "* ann waves"], ["Lunch?"])
    watcher.sees("🎉 1").press("🎉 1").sees("🎉 2")
    actor.sees("🎉 2").press("🎉 2").sees("🎉 1")
    assert ann.ask("GET", f"messages/{question}").json()["reactions"] == {"🎉": ["olga"]}
    assert watcher.all(".edited:not([hidden])") == ["corrected"] * 2
    assert watcher.faults() == actor.faults() == []

    actor.open("/channels/help").sees("Live")
    watcher.press("Delete", near="Lunch?").sees("Delete this message by ann in help?").press("Delete it")
    watcher.sees("it is erased")
    has_threads(actor, ["No toner", "Ordered", "* ann waves"], ["This message was deleted."])
    assert "not open to you" in actor.open(f"/events/{question}/delete").text()
    assert "No tonr" not in actor.open(f"/events/{question}").sees("No toner").text()
    assert watcher.complaints() == actor.complaints() == []


def test_a_thread_holds_only_what_its_reader_may_see_on_its_channel(gateway, people, browse):
    site = gateway(rules=service.RULES + '[channel.staff]\nsecure = true\nowners = ["ann"]').start()
    ann, ben = people(site, "ann", "ben")
    secret, question = say(ann, "staff", "Layoffs"), say(ben, "help", "Any news?")
    say(ann, "help", "Nothing yet", reply_to=secret)
    say(ann, "staff", "Do not tell", reply_to=question)
    say(ann, "help", "Just for you", reply_to=question, recipient="ben")
    chain = question
    for number in range(7):
        chain = say(ann, "help", f"n{number}", reply_to=chain)
    numbers = [f"n{number}" for number in range(7)]

    browser = browse(site, ben).open("/channels/help")
    has_threads(browser, ["Any news?", *numbers[2:]], ["Nothing yet"])
    has_threads(browser.press("Show the whole thread").sees("Thread in"), ["Any news?", *numbers])
    has_threads(browser.open("/channels/help?text=N3"), ["n3"])
    assert "Layoffs" not in browser.open(f"/threads/{secret}").sees("Nothing here").text()

    browser.open("/channels/staff/pay").sees("secure", "h1").sees("inside the secure channel staff").press(
        "Apply there"
    )
    browser.sees("This channel is secure")


def test_a_deletion_leaves_no_copy_on_a_page_and_takes_no_typed_answer_along(gateway, people, browse):
    site = gateway(rules=service.RULES).start()
    ann, ben = people(site, "ann", "ben")
    first = say(ann, "help", "one")
    second = say(ann, "help", "two", reply_to=first)
    third = say(ann, "help", "three", reply_to=second)
    browser = browse(site, ben).open("/channels/help").sees("Live")
    ann("delete", second)
    fourth = say(ann, "help", "four", reply_to=third)
    has_threads(browser, ["three", "four"], ["one", "This message was deleted."])

    browser.open(f"/threads/{fourth}").fill("Reply to ann", "a long answer")
    ann("delete", fourth)
    assert browser.sees("Nothing here").value("What you had typed here") == "a long answer"

    browser.open("/channels/help").fill("Message", "only once").press("Subject and tags").fill("Tags", "#a #b, c")
    site.process.send_signal(signal.SIGSTOP)
    browser.press("Post").open("about://blank")
    site.process.send_signal(signal.SIGCONT)
    browser.open("/channels/help").sees("It may have been sent already").press("Post").sees("only once", "#messages")
    eventually(lambda: browser.value("Message") == "", "the answer")
    assert [it["tags"] for it in site.events("help") if it["text"] == "only once"] == [["a", "b", "c"]]


def test_files_come_by_mail_button_paste_and_drop(with_mail, postfix, people, browse, tmp_path):
    site = with_mail(rules=service.RULES)
    alice = browse(site, *people(site, "alice")).open("/channels/help").sees("Live")
    mail = letter("dave@example.org", f"help@{DOMAIN}", "See this", "A picture")
    mail.add_attachment(PNG, "image", "png", filename="mailed.png")
    postfix.send(mail)
    alice.sees("mailed.png")
    for name in "chosen.png", "regretted.png":
        (tmp_path / name).write_bytes(PNG)
        alice.driver.find_element("css selector", "[type=file]").send_keys(str(tmp_path / name))
    for kind in "paste", "drop":
        alice.run(HAND_OVER, kind, f"{kind}.png", base64.b64encode(PNG).decode())
    alice.press("Remove", near="regretted.png").press("Post").sees("drop.png", "#messages")
    assert [it["name"] for it in site.events("help")[1]["attachments"]] == ["chosen.png", "paste.png", "drop.png"]
    widths = "return [...document.querySelectorAll('main img')].map((it) => (it.loading = 'eager', it.naturalWidth))"
    eventually(lambda: alice.run(widths) == [1] * 4, "the pictures")
    assert alice.all(".chosen li") == [] and alice.complaints() == []


@WIDTHS
def test_nothing_that_was_typed_is_lost(with_mail, people, browse, width):
    site = with_mail(rules=service.RULES + '[channel.help]\npublish = ["anyone"]')
    frank, person = people(site, "frank", "alice")
    alice = browse(site, person)
    alice.view(width)
    alice.open("/channels/help").sees("Live").fill("Message", "half a thought")
    alice.press("Subscribe").sees("You are subscribed").sees("active", "#subscribed")
    assert alice.value("Message") == "half a thought"
    top = "return document.querySelector(arguments[0]).getBoundingClientRect().top"
    assert alice.run(top, ".subscription") <= alice.run(top, "#composer")

    site.process.send_signal(signal.SIGSTOP)
    alice.press("Post").press("Post").driver.find_element("css selector", "textarea").send_keys(" and the next")
    site.process.send_signal(signal.SIGCONT)
    alice.sees("half a thought", "#messages")
    eventually(lambda: alice.value("Message") == "and the next", "the sent words to leave the form")

    alice.run(SHOW_TAB, False)
    frank("token", "revoke", person.token_id)
    alice.press("Post").sees("no longer signed in as alice")
    alice.run(SHOW_TAB, True)
    alice.sees("What you typed is back once you sign in again")
    for name, typed in ("bob", ""), ("alice", "and the next"):
        alice.driver.delete_all_cookies()
        alice.sign_in(people(site, name)[0].token).open("/channels/help").sees("Live")
        assert alice.value("Message") == typed
    alice.sees("It is not sent yet").press("Post").sees("and the next", "#messages")
    assert frank.reads("help") == ["half a thought", "and the next"]
    assert alice.open("/channels/help").sees("Live").value("Message") == "" and alice.complaints() == []


def test_without_the_script_all_works_and_a_refused_form_comes_back(gateway, people, browse):
    site = gateway(rules=service.RULES).start()
    frank, person = people(site, "frank", "alice")
    alice = browse(site).without_script().sign_in(person.token).open("/channels/help")
    frank("token", "revoke", person.token_id)
    alice.fill("Message", "one\ntwo").press("Post").sees("no longer signed in").sees("What you typed")
    assert alice.value("Text") == "one\ntwo" and alice.faults() == []
    refused = alice.driver.current_window_handle
    alice.driver.switch_to.new_window("tab")
    alice.sign_in(people(site, "alice")[0].token).driver.switch_to.window(refused)
    alice.press("Try again").sees("Posted.").press("Reply").fill("Reply to alice", "three").press("Post").sees(
        "Posted."
    )
    alice.press("React", near="three").press("👍", near="three").sees("👍 1")
    alice.press("Correct", near="three").fill("Your message", "four").press("Save").sees("Corrected.")
    has_threads(alice, ["one\ntwo", "four"])
    alice.press("Delete", near="four").press("Delete it").sees("it is erased")
    assert frank.reads("help") == ["one\ntwo"]


def test_a_reader_keeps_their_place_and_is_told_when_the_page_is_out_of_date(gateway, people, browse):
    site = gateway(http=websub.reachable()).start()
    [frank] = people(site, "frank")
    first = say(frank, "help", "first")
    browser = browse(site, frank).open("/channels/help").sees("Live")
    site.call("help", [{"text": f"line {number}"} for number in range(80)])
    browser.sees("line 79").run(f"document.getElementById('message-{first}').scrollIntoView()")
    top = f"return Math.round(document.getElementById('message-{first}').getBoundingClientRect().top)"
    place = browser.run(top)
    browser.run(SHOW_TAB, False)
    site.publish("help", "meanwhile")
    say(frank, "help", "First", replaces=first)
    browser.run(SHOW_TAB, True)
    browser.sees("meanwhile").sees("First")
    assert abs(browser.run(top) - place) <= 1 and len(browser.all(".message")) == 82
    site.call("help", [{"text": f"flood {number}"} for number in range(300)])
    browser.sees("More messages have come").press("Show the newest").sees("flood 299")

    browser.open("/admin").run("getSelection().selectAllChildren(document.querySelector('[data-region]'))")
    site.kill()
    browser.sees("This page is out of date")
    assert not browser.run("return [...document.querySelectorAll('.notice.good')].some((it) => it.checkVisibility())")
    site.start()
    eventually(lambda: "out of date" not in browser.text(), "the page to be current again")
    assert browser.complaints() == []


def test_subscribing_does_what_it_says_and_filters_match_as_typed(with_mail, postfix, people, browse):
    site, mailbox = with_mail(rules=service.RULES), postfix.mailbox("alice")
    frank, person, bob = people(site, "frank", "alice", "bob")
    alice = browse(site, person).open("/channels/help")
    assert alice.chosen("Deliver by") == "Email to alice@example.org"
    alice.press("Subscribe").sees("You are subscribed")
    person("subscription", "pause", person("subscription", "list")["subscriptions"][0]["id"])
    alice.open("/channels/help").sees("paused").press("Subscribe").sees("active", "#subscribed")

    alice.press("Filter, or deliver elsewhere").fill("Has all these tags", "#Urgent", near="Subscription")
    alice.fill("Verified sender is", "Bob@example.org", near="Subscription").press("Subscribe")
    alice.sees("takes the place of your wider subscription").sees("from bob", "#subscribed")
    say(bob, "help", "untagged"), say(frank, "help", "not his", tags=["urgent"])
    say(bob, "help", "wanted", tags=["urgent"])
    assert mailbox.until("wanted") == []
    assert person.reads("help", "--tag", "#URGENT", "--sender", "bob@example.org") == ["wanted"]
    assert alice.open("/channels/help?tags=%23Urgent&sender=bob@example.org").all(".text") == ["wanted"]

    alice.open("/channels/news").press("Subscribe").sees("You are subscribed").open("/channels/news/sport")
    alice.press("Filter, or deliver elsewhere").fill("Text contains", "goal", near="Subscription").press("Subscribe")
    alice.sees("a channel above still sends you more")

    frank("channel", "create", "staff", "--secure")
    alice.open("/").press("Apply for subscription", near="staff").sees("awaiting approval")
    frank("subscription", "approve", frank("subscription", "list", "staff")["subscriptions"][0]["id"])
    site.publish("staff", "Welcome")
    mailbox.expect("Welcome")
    alice.open("/inbox").press("Notices from the gateway").sees("Notices from the gateway", "h1")
    alice.sees("frank approved your subscription to staff")

    frank("backlog", "pause", "mailto:alice@example.org")
    alice.open("/channels/ops").press("Filter, or deliver elsewhere").fill("Leave out the", True, near="Subscription")
    alice.press("Subscribe").sees("an administrator has paused that address").sees("held by", "#subscribed")
    assert "had typed" not in alice.open("/channels/ops").sees("Live").text()
    alice.press("Filter, or deliver elsewhere").fill("Text contains", "disk", near="Subscription").press("Subscribe")
    assert len(alice.sees("disk", "#subscribed").all("#subscribed p")) == 1


@WIDTHS
@pytest.mark.peers(xmpp=["prosody"])
def test_personals_are_in_an_inbox_by_person_with_a_live_count(hosting, clients, people, browse, width):
    site = hosting()
    [chatting], (alice, carol, frank) = clients("bob"), people(site, "alice", "carol", "frank")
    with_alice = chatting.chat("alice")
    say(carol, "message", "not for alice", recipient="frank")
    browser = browse(site, alice)
    browser.view(width)
    browser.open("/inbox").sees("No personal messages")
    with_alice.ask("Lunch?"), with_alice.ask("At noon")
    browser.sees("2", "#inbox-count")
    say(carol, "help", "Psst", recipient="alice")
    browser.sees("3", "#inbox-count").sees("Psst")
    assert [row.split()[:2] for row in browser.all(".rows li")] == [["carol", "1"], ["bob", "2"]]
    assert browser.faults() == []

    browser.press("bob").sees("Lunch?").sees("1", "#inbox-count").fill("Message to bob alone", "Gladly").press("Send")
    assert with_alice.wait_for(1) == ["Gladly"]
    with_alice.ask("Fine")
    eventually(lambda: browser.all(".text") == ["Fine", "Gladly", "At noon", "Lunch?"], browser.text)
    browser.press("React", near="Fine").press("👍", near="Fine").sees("👍 1")
    assert browser.text("#inbox-count") == "1" and browser.faults() == []

    say(alice, "message", "Yes?", recipient="carol")
    eventually(lambda: browser.all("#inbox-count:not([hidden])") == [], "an answer to count as having read")
    browser.open("/inbox").sees("You: Yes?").fill("Write to", "Nobody").press("Open").sees("No messages yet")
    browser.fill("Message to nobody alone", "Hello?").press("Send").sees("Nobody of that name takes personal messages")
    assert browser.value("Message to nobody") == "Hello?"
    assert browser.open("/inbox/with/frank").all(".text") == browser.open("/channels/help").all(".text") == []
    say(frank, "message", "Read me later", recipient="alice")
    browser.open("/inbox").sees("Read me later").press("Mark all as read")
    eventually(lambda: browser.open("/inbox").all(".count:not([hidden])") == [], "all to be read")
    assert browser.complaints() == []
