#!/usr/bin/python3
"""Load an XEP-0060 service over raw loopback sockets. Run it inside the XMPP lab:

    lab/xmpp --prosody -- benchmarks/pubsub_bench.py pubsub.example.org -k 50 -p 1000
    lab/xmpp --prosody -- benchmarks/pubsub_bench.py bridge.example.org -k 50 -p 1000 --ceiling push

alice creates one persistent node; K connections of bob subscribe with their full JIDs.
  burst  P publishes, WINDOW of them unanswered at a time. Rates count up to the last delivery.
  paced  RATE publishes a second; latency runs from when each was due to each delivery.

With --ceiling the tool itself attaches as the component SERVICE_JID and stores nothing, which
shows the most that any external component can get out of this server:
  push   it writes ready-made notifications (a message that entered by another protocol)
  relay  it answers alice's publishes and writes the notifications (a publish over XMPP)

Streams are plaintext, without stream management. CPU and RSS come from /proc; --pid adds a
process, such as the gateway. If 'tool cpu' nears 100%, the tool was the limit. The exit status
is 1 if anything was lost, doubled or refused.

Prosody's own service spends its time on flat-file storage. To see it at its best, start the lab
with XMPP_EXTRA_CONFIG='gc = { mode = "generational" }; storage = "memory"'.
"""
import argparse
import base64
import hashlib
import ipaddress
import json
import os
import re
import secrets
import selectors
import socket
import sys
import time

PS = "http://jabber.org/protocol/pubsub"
MARK = re.compile(rb"@@(\d{7})@@")  # the sequence number inside each payload
ANSWER = re.compile(rb"<iq\b[^>]*\btype=['\"](result|error)['\"]")
STALL = 5.0  # seconds without progress after which the rest counts as lost
now = time.perf_counter


class Stream:
    def __init__(self, port, namespace, to):
        self.sock = socket.create_connection((os.environ["XMPP_HOST"], int(port)), timeout=15)
        self.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.rest, self.out = b"", bytearray()
        version = " version='1.0'" if namespace == "jabber:client" else ""
        self.header = (
            f"<stream:stream xmlns='{namespace}' xmlns:stream='http://etherx.jabber.org/streams' to='{to}'{version}>"
        )

    def talk(self, text, pattern):
        """Blocking; for setup only."""
        self.sock.sendall(text.encode())
        while not (match := re.search(pattern.encode(), self.rest, re.S)):
            data = self.sock.recv(65536)
            if not data:
                sys.exit(f"the server closed the stream: {self.rest[-300:]!r}")
            self.rest += data
        self.rest = self.rest[match.end() :]
        return match

    def iq(self, child, to=None):
        id = secrets.token_hex(4)
        head = self.talk(
            f"<iq type='set' id='{id}'" + (f" to='{to}'>" if to else ">") + child + "</iq>",
            rf"<iq\b[^>]*{id}[^>]*?(?:/>|>.*?</iq>)",
        )[0]
        if ANSWER.match(head)[1] != b"result":
            sys.exit(f"refused: {head.decode()}")

    def scan(self, pattern, data):
        """Matches in new data. An unfinished tail waits for the next read."""
        data = self.rest + data
        cut = data.rfind(b">") + 1
        self.rest = data[cut:]
        return pattern.findall(data, 0, cut)


def client(user, resource):
    s = Stream(os.environ["XMPP_C2S_PORT"], "jabber:client", os.environ["XMPP_DOMAIN"])
    s.talk(s.header, "</stream:features>")
    plain = base64.b64encode(f"\0{user}\0{os.environ['XMPP_PASSWORD']}".encode()).decode()
    if (
        s.talk(
            f"<auth xmlns='urn:ietf:params:xml:ns:xmpp-sasl' mechanism='PLAIN'>{plain}</auth>",
            "<(success|failure)[^>]*>",
        )[1]
        != b"success"
    ):
        sys.exit(f"{user} could not log in")
    s.talk(s.header, "</stream:features>")
    s.iq(f"<bind xmlns='urn:ietf:params:xml:ns:xmpp-bind'><resource>{resource}</resource></bind>")
    s.jid = f"{user}@{os.environ['XMPP_DOMAIN']}/{resource}"
    return s


def component(domain):
    s = Stream(os.environ["XMPP_COMPONENT_PORT"], "jabber:component:accept", domain)
    id = s.talk(s.header, r"<stream:stream[^>]*\sid=['\"]([^'\"]*)[^>]*>")[1]
    digest = hashlib.sha1(id + os.environ["XMPP_SECRET"].encode()).hexdigest()
    s.talk(f"<handshake>{digest}</handshake>", "<handshake[^>]*>")
    return s


def cpu_seconds(pid):
    with open(f"/proc/{pid}/stat") as f:
        stat = f.read().rpartition(")")[2].split()
    return (int(stat[11]) + int(stat[12])) / os.sysconf("SC_CLK_TCK")


def rss_mb(pid):
    with open(f"/proc/{pid}/status") as f:
        return round(int(re.search(r"VmRSS:\s*(\d+)", f.read())[1]) / 1024, 1)


class Bench:
    def __init__(self, args):
        self.args, tag = args, secrets.token_hex(3)
        self.node, self.first = f"bench{tag}", 0
        self.subscribers = [client("bob", f"{tag}-{n}") for n in range(args.k)]
        self.publisher = client("alice", tag) if args.ceiling != "push" else None
        self.component = component(args.service) if args.ceiling else None
        if not args.ceiling:
            config = dict(
                persist_items=1, max_items=args.max_items, access_model="open", send_last_published_item="never"
            )
            form = "".join(f"<field var='pubsub#{k}'><value>{v}</value></field>" for k, v in config.items())
            self.publisher.iq(
                f"<pubsub xmlns='{PS}'><create node='{self.node}'/><configure><x xmlns='jabber:x:data' type='submit'>"
                f"<field var='FORM_TYPE' type='hidden'><value>{PS}#node_config</value></field>"
                f"{form}</x></configure></pubsub>",
                args.service,
            )
            for s in self.subscribers:
                s.iq(f"<pubsub xmlns='{PS}'><subscribe node='{self.node}' jid='{s.jid}'/></pubsub>", args.service)
        self.writers = [s for s in (self.publisher, self.component) if s]
        self.selector = selectors.DefaultSelector()
        for s in self.subscribers + self.writers:
            s.sock.setblocking(False)
            self.selector.register(s.sock, selectors.EVENT_READ, s)

    def item(self, n):
        return f"<item id='i{n}'><note xmlns='urn:example:bench'>@@{n:07}@@{'x' * self.args.size}</note></item>"

    def notify(self, n):
        event = f"<event xmlns='{PS}#event'><items node='{self.node}'>{self.item(n)}</items></event></message>"
        self.component.out += "".join(
            f"<message from='{self.args.service}' to='{s.jid}' type='headline' id='n{n}-{k}'>{event}"
            for k, s in enumerate(self.subscribers)
        ).encode()

    def publish(self, n):
        if not self.publisher:
            return self.notify(n)
        self.publisher.out += (
            f"<iq type='set' id='p{n}' to='{self.args.service}'><pubsub xmlns='{PS}'>"
            f"<publish node='{self.node}'>{self.item(n)}</publish></pubsub></iq>"
        ).encode()

    def run(self, count, rate=None):
        args, first = self.args, self.first
        self.first += count
        for s in self.subscribers:
            s.seen = bytearray(count)
        sent = answered = refused = delivered = doubled = 0
        delays = []
        start = last = now()
        while True:
            t = now()
            if t - start > args.limit:
                count = sent  # out of time: send no more, wait for what is under way
            if rate:
                allowed = int((t - start) * rate) + 1
            elif self.publisher:  # the second bound keeps a backlog from piling up inside the server
                allowed = min(answered + args.window, (delivered + 5000) // args.k + args.window)
            else:
                allowed = (delivered + 2000) // args.k + 1
            while sent < min(count, allowed):
                self.publish(first + sent)
                sent += 1
                last = t
            for s in self.writers:
                if s.out:
                    try:
                        del s.out[: s.sock.send(s.out)]
                    except BlockingIOError:
                        pass
            if sent == count and delivered >= (count - refused) * args.k and (answered >= count or not self.publisher):
                break
            if t - last > STALL + (1 / rate if rate else 0):
                break
            wait = 0.001 if any(s.out for s in self.writers) else 0.1
            if rate and sent < count:  # epoll sleeps in whole milliseconds: wake early, spin the rest
                wait = min(wait, max(0, start + sent / rate - now() - 0.002))
            for key, _ in self.selector.select(wait):
                s = key.data
                data = s.sock.recv(1 << 18)
                if not data:
                    sys.exit(f"the server closed a stream: {s.rest[-200:]!r}")
                t = now()
                if not rate:  # or the server's Nagle and our delayed ACK would stall each window for 40 ms
                    s.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
                if s is self.publisher:
                    kinds = s.scan(ANSWER, data)
                    answered += len(kinds)
                    refused += kinds.count(b"error")
                    last = t if kinds else last
                elif s is self.component:
                    for n in map(int, s.scan(MARK, data) if self.publisher else ()):
                        s.out += (
                            f"<iq type='result' id='p{n}' from='{args.service}' to='{self.publisher.jid}'/>".encode()
                        )
                        self.notify(n)
                else:
                    for n in s.scan(MARK, data):
                        n = int(n) - first
                        if n < 0:
                            continue  # late from the phase before, where it counted as lost
                        if s.seen[n]:
                            doubled += 1
                            continue
                        s.seen[n], last = 1, t
                        delivered += 1
                        if rate:
                            delays.append(t - start - n / rate)
        return dict(
            sent=sent,
            delivered=delivered,
            lost=(sent - refused) * args.k - delivered,
            doubled=doubled,
            refused=refused,
            unanswered=sent - answered if self.publisher else 0,
            seconds=max(last - start, 1e-6),
            delays=sorted(delays),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("service", metavar="SERVICE_JID")
    for flag, default, text in (
        ("-k", 1, "subscribers"),
        ("-p", 2000, "publishes in the burst"),
        ("--window", 64, "publishes under way in the burst"),
        ("--size", 200, "bytes of text in each payload"),
        ("--max-items", 100, "items the node keeps"),
        ("--rate", 20, "publishes a second in the paced phase"),
        ("--seconds", 5, "length of the paced phase; 0 skips it"),
        ("--limit", 30, "seconds after which a phase stops sending"),
    ):
        parser.add_argument(flag, type=int, default=default, help=f"{text} ({default})")
    parser.add_argument("--ceiling", choices=("push", "relay"), nargs="?", const="push")
    parser.add_argument("--pid", type=int, help="also report this process, as 'extra'")
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    if "XMPP_HOST" not in os.environ or not ipaddress.ip_address(os.environ["XMPP_HOST"]).is_loopback:
        parser.error("run me inside the XMPP lab")
    if not (1 <= args.k <= 900 and 1 <= args.p <= 1_000_000 and 1 <= args.rate <= 10_000 and 0 <= args.seconds <= 600):
        parser.error("want -k 1..900, -p 1..1000000, --rate 1..10000, --seconds 0..600")
    with open(os.environ["XMPP_PID_FILE"]) as f:
        pids = {"server": int(f.read())} | ({"extra": args.pid} if args.pid else {})

    bench = Bench(args)
    phases = [bench.run(min(args.max_items, 200))]  # warm up, and fill the node so that publishes evict
    before, own = {name: cpu_seconds(pid) for name, pid in pids.items()}, time.process_time()
    phases.append(burst := bench.run(args.p))
    report = dict(
        server=os.environ["XMPP_SERVER"],
        service=args.service,
        mode=args.ceiling or "pubsub",
        k=args.k,
        publishes=burst["sent"],
        publishes_per_s=round((burst["sent"] - burst["refused"]) / burst["seconds"]),
        notifications_per_s=round(burst["delivered"] / burst["seconds"]),
        tool_cpu_percent=round(100 * (time.process_time() - own) / burst["seconds"]),
    )
    for name, pid in pids.items():
        used = cpu_seconds(pid) - before[name]
        report[f"{name}_cpu_percent"] = round(100 * used / burst["seconds"])
        report[f"{name}_cpu_us_per_notification"] = round(1e6 * used / max(burst["delivered"], 1), 1)
        report[f"{name}_rss_mb"] = rss_mb(pid)
    if args.seconds:
        phases.append(paced := bench.run(args.rate * args.seconds, args.rate))
        delays = paced["delays"]
        report["paced_rate"] = args.rate
        for name, share in (("p50_ms", 0.5), ("p99_ms", 0.99)):
            report[name] = round(1000 * delays[int(share * len(delays))], 2) if delays else None
    faults = {name: sum(p[name] for p in phases) for name in ("lost", "doubled", "refused", "unanswered")}
    report |= faults
    print(
        json.dumps(report) if args.json else "\n".join(f"{k.replace('_', ' '):32}{v}" for k, v in report.items()),
        flush=True,
    )
    if not args.ceiling and not faults["unanswered"]:
        bench.publisher.sock.settimeout(15)
        bench.publisher.iq(f"<pubsub xmlns='{PS}#owner'><delete node='{bench.node}'/></pubsub>", args.service)
    return int(any(faults.values()))


if __name__ == "__main__":
    sys.exit(main())
