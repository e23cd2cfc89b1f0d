"""Each scenario runs with the real clients against zephyrd, and then against Windrose. They must see the same."""

import contextlib
import os
import re
from pathlib import Path

import pytest

from harness import eventually, zephyr
from harness.realm import SERVER_ACK, Raw
from harness.zephyr import has_kerberos, peer, principal, run, verdict

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])

SENT, LOST, REFUSED = "SERVACK SENT", "SERVACK LOST", "SERVNAK LOST"
USERS = ["alice", "bob", "mallory"]


@pytest.fixture
def alike(serving):
    def compare(scenario):
        zephyr.restart()
        on_zephyrd = scenario()
        serving()
        assert scenario() == on_zephyrd
        return on_zephyrd

    return compare


def test_class_instance_and_recipient_decide_who_gets_a_notice(alike, listen):
    triples = ["message,personal,%me%", "message,*,%me%", "foobar,personal,%me%", "message,foobar,%me%"]
    triples += ["message,personal,*", "filsrv,paris.mit.edu,*", "filsrv,*,*", "filsrv,paris.mit.edu,%me%"]
    triples += ["filsrv,*,%me%", "filsrv,*.mit.edu,*"]
    notices = [
        ("MESSAGE", "PERSONAL", to) for to in (principal("bob"), principal("BOB"), "bob", principal("alice"), "")
    ]
    notices += [("FILSRV", "PARIS.MIT.EDU", to) for to in ("", f"@{zephyr.realm()}", "@ELSEWHERE", principal("bob"))]
    notices += [("filsrv", "*", ""), ("nobody", "listens", "")]

    def scenario():
        ports = {triple: listen(triple, defaults=False) for triple in triples}
        ports["several"] = listen(*triples, defaults=False)
        assert ports["several"].control("SUBSCRIBE_NODEFS", f"message\0*\0{principal('alice')}\0") == SENT
        words = [verdict("alice", *names, str(n).encode(), "-r", to) for n, (*names, to) in enumerate(notices)]
        return words, {name: [(it["fields"], it["recipient"]) for it in port.drain()] for name, port in ports.items()}

    words, got = alike(scenario)
    assert words == [SENT, SENT, SENT, LOST, SENT, SENT, SENT, LOST, SENT, SENT, LOST]
    assert [len(got[name]) for name in [*triples, "several"]] == [3, 3, 0, 0, 1, 2, 3, 1, 1, 0, 8]


def test_odd_instances_match_alike(alike, listen):
    subscribed = ["a/b", "a", "", " ", "Straße", "caf\udce9", "É", "personal", "a%2Fb", "/", "x/" * 20]
    others = ["A/B", "a／b", "a/", "a/b/c", "  ", "STRASSE", "CAF\udce9", "caf\udcc9", "café", "e\u0301", "PERSONAL"]

    def scenario():
        ports = [listen(f"odd,{instance},*", defaults=False) for instance in subscribed]
        words = [verdict("alice", "ODD", instance) for instance in subscribed + others]
        words.append(verdict("alice", "odd/a", "personal"))
        return words, [(port.listing(), [notice["instance"] for notice in port.drain()]) for port in ports]

    _, got = alike(scenario)
    assert got[0] == ([["odd", "a/b", "*"]], ["a/b", "A/B", "a／b"])


def test_the_acls_decide_alike(alike, listen):
    classes = ["announce", "staff", "signed", "status", "helpdesk", "sensors", "free"]

    def scenario():
        everything = listen(*classes, user="gateway", defaults=False)
        triples = [f"{name},{instance},*" for name in classes for instance in ("*", "one")]
        lists = {user: peer(user, "subs", "--no-defaults", *triples)["subscriptions"] for user in USERS}
        words = {
            (user, name, *unsigned): verdict(user, name, "one", b"hi", *unsigned)
            for user in ["alice", "mallory", "gateway"]
            for name in classes
            for unsigned in ([], ["--no-auth"])
        }
        own = [verdict("bob", "status", principal(user)) for user in ("bob", "alice")]
        with contextlib.closing(Raw("127.0.0.1")) as elsewhere:
            from_elsewhere = elsewhere.ask(elsewhere.datagram("sensors", "one"))
        return lists, words, own, from_elsewhere, len(everything.drain())

    lists, words, own, from_elsewhere, _ = alike(scenario)
    assert [len(lists[user]) for user in USERS] == [14, 13, 11]
    assert (words["alice", "announce"], words["mallory", "announce"], own) == (SENT, REFUSED, [SENT, REFUSED])
    assert (words["alice", "signed", "--no-auth"], words["mallory", "sensors", "--no-auth"]) == (REFUSED, SENT)
    assert from_elsewhere[0] != SERVER_ACK


def test_subscriptions_are_made_listed_and_ended_alike(alike, listen):
    def scenario():
        port, bare, other = listen("Help"), listen(defaults=False), listen(user="alice")
        seen = [port.listing(), bare.listing(), port.listing("alice"), peer("bob", "subs", "--defaults")]
        seen += [port.control(opcode, user="alice") for opcode in ("SUBSCRIBE", "UNSUBSCRIBE", "CLEARSUB")]
        seen += [port.control(opcode, "", "--no-auth") for opcode in ("SUBSCRIBE", "CLEARSUB", "FLUSHSUBS", "DANCE")]
        seen += [port.control("DANCE"), port.control("subscribe"), port.control("SUBSCRIBE", "", "--port", "0")]
        seen += [port.control("UNSUBSCRIBE", "HELP\0*\0\0absent\0*\0\0"), port.listing(), verdict("bob", "help", "x")]
        seen += [verdict("alice", "operations", "message"), port.texts(), bare.texts()]
        seen += [bare.control("SUBSCRIBE"), bare.listing(), port.control("CLEARSUB"), port.listing()]
        seen += [port.control("CLEARSUB"), port.control("UNSUBSCRIBE")]
        seen += [bare.control("FLUSHSUBS", principal("alice") + "\0"), bare.control("FLUSHSUBS")]
        seen += [bare.listing(), other.listing()]
        many = peer("bob", "subs", *(f"class{number},instance{number},*" for number in range(300)))
        return seen, many

    seen, many = alike(scenario)
    assert ["help", "*", "*"] in seen[0] and ["message", "urgent", principal("bob")] in seen[0]
    assert seen[4:11] == [REFUSED] * 7 and len(many["subscriptions"]) == 303


def test_a_notice_keeps_every_field(alike, listen):
    def scenario():
        port, uids = listen("fields"), []
        for body, options in [
            (b"", []),
            (b"sig\0@b(caf\xe9)\0\xff\0\0", ["-O", "auto", "--charset", "4"]),
            (b"\0extra", ["--other-field", "one", "--other-field", "", "--charset", "0"]),
            (b"\0unsigned", ["--no-auth"]),
            (b"\0forged", ["--sender", principal("mallory")]),
            (bytes(range(256)) * 100, ["--no-auth"]),
            (b"\0" + b"signed " * 100, []),
            (b"", ["-O", "PING"]),
        ]:
            uids.append(peer("alice", "send", "-c", "Fields", "-i", "It", "--raw", *options, input=body)["uid"])
        run("alice", "zwrite", "-q", "-c", "fields", "-F", "a $1 format", "-s", "Alice", "-m", "zwrite")
        got = sorted(port.drain(), key=lambda notice: notice["time"])
        assert [notice["uid"] for notice in got][: len(uids)] == uids
        return [notice | {"uid": None, "time": None} for notice in got]

    got = alike(scenario)
    assert [notice["authentic"] for notice in got[2:5]] == ["yes", "no", "no" if has_kerberos() else "yes"]


def test_logins_are_shown_and_announced_as_their_exposure_says(alike, listen, cleanup):
    def log_in(opcode, *options, user="alice", body=b"host\0noon\0tty\0"):
        return verdict(user, "LOGIN", principal("alice"), body, "-O", opcode, *options)

    def located():
        return [run("bob", "zlocate", *unsigned, "alice") for unsigned in ([], ["-d"])]

    def scenario():
        port, seen = listen(f"login,{principal('alice')},*"), []
        for exposure in ["OPSTAFF", "REALM-VISIBLE", "REALM-ANNOUNCED", "NET-VISIBLE", "NET-ANNOUNCED"]:
            seen.append([log_in(exposure), located(), log_in("USER_LOGOUT", "--no-auth"), located()])
        seen += [log_in("USER_LOGOUT"), log_in("NONE"), log_in("USER_LOGIN"), log_in("NET-VISIBLE", body=b"short\0")]
        seen += [
            log_in("NET-VISIBLE", user="bob"),
            log_in("NET-VISIBLE", "--no-auth"),
            log_in("USER_FLUSH", user="bob"),
        ]
        seen += [log_in("REALM-VISIBLE", "--port", str(number)) for number in (1, 2, 2, 3)]
        seen += [located(), log_in("NONE", "--port", "1"), located(), run("bob", "znol", "-l", "-u", "alice")]
        seen += [log_in("USER_FLUSH"), located()]
        return seen, [
            (it["opcode"], it["authentic"], it["fields"]) for it in port.drain() if it["opcode"] != "USER_LOGOUT"
        ]

    seen, announced = alike(scenario)
    assert [["noon" in said for _, said in step[1]] for step in seen[:5]] == [
        [False, False],
        *[[True, False]] * 2,
        *[[True, True]] * 2,
    ]
    assert [opcode for opcode, *_ in announced] == ["USER_LOGIN"] * 3


def test_a_host_that_boots_loses_its_ports_and_logins(alike, listen):
    def scenario():
        port = listen("help")
        verdict("bob", "LOGIN", principal("bob"), b"host\0noon\0tty\0", "-O", "NET-VISIBLE")
        with contextlib.closing(Raw()) as manager:
            seen = [manager.ask(manager.datagram("ZEPHYR_CTL", "HM", opcode="ATTACH", kind=kind)) for kind in (4, 2)]
            seen += [len(port.listing()), run("bob", "zlocate", "bob")[0]]
            manager.send(manager.datagram("ZEPHYR_CTL", "HM", opcode="FLUSH", kind=4))
        seen += [port.listing(), run("bob", "zlocate", "bob")[0]]
        port = listen("help")
        zephyr.restart_host_manager()
        return [*seen, port.listing()]

    assert alike(scenario)[2:] == [4, 0, [], 1, []]


def test_people_see_the_same_in_their_own_programs(alike):
    subs = Path(os.environ["ZEPHYR_LAB"], "home/bob/.zephyr.subs")

    def scenario():
        subs.unlink(missing_ok=True)
        seen = [run("alice", "zwrite", "bob", "-m", "too early")]
        with contextlib.closing(zephyr.Windowgram("bob")) as window:
            seen += [run("bob", "zctl", "add", "help", "*", "*"), run("bob", "zctl", "set", "exposure", "net-visible")]
            seen += [sorted(run("bob", "zctl", verb)[1].splitlines()) for verb in ("retrieve", "defaults")]
            seen += [run("alice", "zwrite", *to, "-m", "hello") for to in (["bob"], ["-c", "help"], ["-c", "silence"])]
            seen += [run("mallory", "zwrite", "-c", "announce", "-m", "no"), run("alice", "zlocate", "bob")[0]]
            run("alice", "zwrite", "-d", "bob", "-m", "the end")
            seen.append([re.sub(r"\d+", "0", line) for line in window.until("the end")])
        eventually(lambda: run("alice", "zlocate", "bob")[0], "bob to be logged out")
        statistics = run("bob", "zstat")[1]
        return [*seen, run("alice", "zwrite", "bob", "-m", "too late"), "SERV_UP" in statistics]

    seen = alike(scenario)
    subs.unlink()
    assert "not logged in" in seen[0][1].lower() and "sent" in seen[5][1] and seen[-3].count("hello") == 2 and seen[-1]
