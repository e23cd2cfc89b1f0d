"""A realm with two replicating zephyrds, in network namespaces inside the lab."""

import subprocess
from pathlib import Path

import pytest

from harness import eventually, zephyr
from harness.gateway import link
from harness.realm import Raw

pytestmark = pytest.mark.peers(zephyr=["krb5", "plain"])

FIRST, SECOND, PUBLIC = "10.77.0.1", "10.77.1.2", "10.77.1.1"


def run(*lines):
    for line in lines:
        subprocess.run(line.split(), check=True)


def add_host(cleanup, name, net):
    run(f"ip netns add {name}", f"ip link add {name} type veth peer name eth0 netns {name}")
    cleanup.callback(run, f"ip link delete {name}", f"ip netns delete {name}")
    run(f"ip address add {net}.1/24 dev {name}", f"ip link set {name} up", f"ip -n {name} link set lo up")
    run(f"ip -n {name} address add {net}.2/24 dev eth0", f"ip -n {name} link set eth0 up")
    run(f"ip -n {name} route add default via {net}.1")


def add_rules(cleanup, chain):
    subprocess.run(["nft", f"table ip replicas {{ chain c {{ {chain}; }}; }}"], check=True)
    cleanup.callback(run, "nft delete table ip replicas")


@pytest.fixture
def replicas(cleanup):
    """The second server has no route to private addresses, and knows this host by the first server's address."""
    cleanup.callback(zephyr.restart)
    for path, more in [
        ("/etc/zephyr/server.list", "second.example.org\n"),
        ("/etc/hosts", f"{SECOND} second.example.org\n"),
    ]:
        cleanup.callback(Path(path).write_text, (earlier := Path(path).read_text()))
        Path(path).write_text(earlier + more)
    add_host(cleanup, "second", "10.77.1")
    run(f"ip route replace {SECOND} dev second src {FIRST}", "ip -n second route add blackhole 192.168.0.0/16")
    zephyr.restart()
    command = "ip netns exec second unshare --uts sh -c".split() + ["hostname second.example.org; exec zephyrd -n"]
    cleanup.callback(cleanup.enter_context(subprocess.Popen(command)).kill)
    eventually(lambda: f"{SECOND}/SERV_UP" in zephyr.run("alice", "zstat", "-s")[1], "the servers to meet", 60)


def send_through(server, klass, text):
    sender = Raw()
    sender.socket.sendto(sender.datagram(klass, "i", b"\0" + text.encode()), (server, 2103))
    assert sender.receive().endswith(b"SENT\0")
    sender.close()


def hears_both(klass, stored):
    def has_taken(server):
        try:
            send_through(server, klass, server)
        except AssertionError:
            return False
        return eventually(lambda: server.encode() in stored(), f"the notice through {server}")

    return all(eventually(lambda: has_taken(server), "a subscription") for server in (FIRST, SECOND))


def test_notices_come_through_both_with_localhost_listed_first(replicas, gateway, name):
    site = gateway(zephyr.adapter(servers=["localhost", SECOND]), link("classes", "campus", [name], "{channel}"))
    site.start().wait_up()
    assert hears_both(name, lambda: " ".join(site.channel(name).received()).encode())


def test_notices_come_through_both_behind_a_nat(replicas, gateway, name, cleanup):
    add_host(cleanup, "home", "192.168.7")
    run("sysctl -q net.ipv4.ip_forward=1", f"ip route replace 192.168.7.2 dev home src {FIRST}")
    add_rules(cleanup, f"type nat hook postrouting priority 100; ip saddr 192.168.7.2 snat to {PUBLIC}")
    tables = zephyr.adapter(servers=[FIRST, SECOND]), link("classes", "campus", [name], "{channel}")
    site = gateway(*tables, http={"listen": "192.168.7.2:0"}).start("ip", "netns", "exec", "home")
    site.wait_logged("adapter is up")
    assert hears_both(name, lambda: " ".join(site.channel(name).received()).encode())


def test_a_server_that_runs_and_cannot_be_reached_takes_the_adapter_down(replicas, gateway, name, cleanup):
    add_rules(cleanup, f"type filter hook output priority 0; ip daddr {SECOND} udp dport 2103 udp sport != 2103 drop")
    site = gateway(zephyr.adapter(servers=[FIRST, SECOND]), link("classes", "campus", [name], "{channel}")).start()
    site.wait_link(f"the server {SECOND}:2103 runs but")
    assert site.metric("windrose_adapter_up", adapter="campus") == 0
    assert f"{SECOND}:2103 runs but" in site.command("doctor").stdout
