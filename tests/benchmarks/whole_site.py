"""The benchmarks of a whole site: its latency, its memory, and its size."""

import os
import queue
import socket
import statistics
import time

from harness import eventually, realm, service, unique, websub, xmpp, zephyr
from harness.gateway import TOKEN, Gateway, link
from harness.mail import WITHOUT_MTA, connect

from .measuring import compare, kilobytes

BATCH = [{"text": "Out of toner on the second floor"}] * 1000


class Arrivals(queue.SimpleQueue):
    """In place of a user's list of stanzas."""

    def __init__(self, line):
        self.line = line

    def append(self, _):
        self.put(time.perf_counter())
        # Or Prosody, which waits for the acknowledgement, holds the next stanza back for up to 40 ms.
        self.line.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)


def quietly(act):
    """`act` returns the time at which it was over."""

    def measure():
        took = []
        for _ in range(300):
            time.sleep(0.01)
            began = time.perf_counter()
            took.append((act() - began) * 1000)
        return {"median_ms": round(statistics.median(took), 3), "p99_ms": round(sorted(took)[296], 3)}

    return measure


def latency(folder, cleanup):
    links = [link("classes", "campus", ["help"], "{channel}"), link("rooms", "bot", ["help"], xmpp.ROOM_REMOTE)]
    gateway = Gateway(folder, zephyr.adapter(), xmpp.adapter(), *links)
    cleanup.callback(gateway.kill)
    carol, bob, sender, reader = xmpp.User("carol"), xmpp.User("bob"), realm.Raw(), realm.Raw()
    carol.join("help"), carol.join("plain"), bob.join("plain")
    gateway.start().wait_up()
    carol.ask("get", "example.org", "<ping xmlns='urn:xmpp:ping'/>")
    carol.stanzas, file = Arrivals(carol.socket), os.open(folder / "synced", os.O_CREAT | os.O_WRONLY)
    assert reader.ask(reader.datagram("ZEPHYR_CTL", "CLIENT", b"plain\0*\0\0", "SUBSCRIBE_NODEFS", auth=1))[1] == "SENT"

    def notice(klass):
        sender.send(sender.datagram(klass, "i", f"\0{time.time()}".encode(), kind=1, auth=1))

    def bridged():
        notice("help")
        return carol.stanzas.get(timeout=10)

    def zephyr_hop():
        notice("plain")
        packet, source = reader.socket.recvfrom(2048)
        arrived = time.perf_counter()
        reader.socket.sendto(packet[:28] + b"7" + packet[29:], source)
        return arrived

    def sync():
        os.pwrite(file, bytes(4096), 0), os.fsync(file)
        return time.perf_counter()

    def xmpp_hop():
        bob.send(f"<message type='groupchat' to='plain@{xmpp.ROOMS}'><body>{time.time()}</body></message>")
        return carol.stanzas.get(timeout=10)

    def added_up():
        parts = [quietly(part)() for part in (zephyr_hop, sync, xmpp_hop)]
        print("  the hop, the sync and the hop:", *(part["median_ms"] for part in parts))
        return {figure: round(sum(part[figure] for part in parts), 3) for figure in parts[0]}

    compare("Zephyr to XMPP", ["median_ms", "p99_ms"], {"windrose": quietly(bridged), "its parts": added_up}, 3)


def megabytes(gateway):
    time.sleep(2)
    return round(kilobytes(gateway, "VmRSS") / 1000, 1)


def fill(gateway, channel, count):
    for _ in range(count // len(BATCH)):
        assert gateway.call(channel, BATCH).status == 201


def memory(folder, cleanup):
    links = [link("classes", "campus", ["help"], "{channel}"), link("rooms", "bot", ["help", "held"], xmpp.ROOM_REMOTE)]
    gateway = Gateway(
        folder, zephyr.adapter(), xmpp.adapter(), service.adapter(), websub.adapter(), WITHOUT_MTA, *links
    )
    cleanup.callback(gateway.kill)
    resident = megabytes(gateway.start().wait_up())
    print(f"Idle with all adapters: {resident} MB, of which {kilobytes(gateway, 'RssAnon') / 1000:.1f} MB are its own")
    assert gateway.ask(TOKEN, "POST", "backlog", {"destination": "rooms", "action": "pause"}).status == 200
    for count, total in [(100_000, "100,000"), (900_000, "1,000,000")]:
        fill(gateway, "held", count)
        print(f"With a backlog of {total} events: {megabytes(gateway)} MB")


def size(folder, cleanup):
    sites = {}
    for name, count in [("ten million", 10_000_000), ("empty", 0)]:
        sites[name] = site = Gateway(folder / name, http=websub.reachable())
        cleanup.callback(site.kill)
        site.start().publish("quiet", "Hello")
        fill(site, "busy", count)

    def starting(site):
        def is_ready():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", int(site.api.rsplit(":")[-1]))) == 0

        def measure():
            site.stop()
            began = time.perf_counter()
            site.launch()
            eventually(is_ready, "the gateway to listen", pause=0.0005)
            assert site.call("quiet").status == 200
            return {"ms": round((time.perf_counter() - began) * 1000, 1)}

        return measure

    def polling(site):
        def measure():
            after, began = site.events("quiet")[0]["cursor"], time.perf_counter()
            assert all(site.call("quiet", after=after).status == 204 for _ in range(500))
            return {"ms": round((time.perf_counter() - began) * 2, 3)}

        return measure

    for title, measure in [("From the start to the first answer", starting), ("A poll of a quiet channel", polling)]:
        compare(title, ["ms"], {name: measure(site) for name, site in sites.items()})


def replies(folder, cleanup):
    site = Gateway(folder)
    cleanup.callback(site.kill)
    oldest = site.start().publish("busy", "The oldest")["id"]
    fill(site, "busy", 1_000_000)
    newest = site.publish("busy", "The newest")["id"]

    def replying(parent):
        def measure():
            began = time.perf_counter()
            for _ in range(200):
                site.publish("busy", "Yes", reply_to=parent)
            return {"ms": round((time.perf_counter() - began) * 5, 3)}

        return measure

    compare(
        "A reply among a million messages", ["ms"], {"to the oldest": replying(oldest), "the newest": replying(newest)}
    )


def growth(folder, cleanup):
    """Each kind of input at a tenth of its limit, and at nearly all of it."""

    def mail(text):
        return lambda site: connect(site).sendmail(
            "dave@example.org", "help@l.example", f"From: dave@example.org\r\n{text}"
        )

    def post(body):
        return lambda site: site.call("help", body).json()["id" if isinstance(body, dict) else "events"]

    inputs = {
        "An event of 100 kB": lambda times: post({"text": "x" * 100_000 * times}),
        "A request of 100 events": lambda times: post(BATCH[: 100 * times]),
        "A mail of 1 MB": lambda times: mail("\r\n" + ("x" * 98 + "\r\n") * 10_000 * times),
        "A mail of 10,000 HTML tags": lambda times: mail(
            "Content-Type: text/html\r\n\r\n" + "<div><b>x\r\n" * 5000 * times
        ),
        "A mail of 25 parts": lambda times: mail(
            "Content-Type: multipart/mixed; boundary=b\r\n\r\n" + "--b\r\n\r\nx\r\n" * 25 * times + "--b--"
        ),
    }

    def sending(send):
        def measure():
            site = Gateway(folder / unique("site"), WITHOUT_MTA, rules='[channel."/"]\npublish = ["anyone"]')
            cleanup.callback(site.kill)
            before, began = kilobytes(site.start(), "VmHWM"), time.perf_counter()
            for _ in range(5):
                send(site)
            took, grown = time.perf_counter() - began, kilobytes(site, "VmHWM") - before
            site.kill()
            return {"ms": round(took * 200, 1), "peak_kb": max(grown, 1)}

        return measure

    for title, make in inputs.items():
        compare(title, ["ms", "peak_kb"], {"ten times": sending(make(10)), "once": sending(make(1))}, 3)
