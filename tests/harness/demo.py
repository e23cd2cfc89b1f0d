"""What `tests/demo` runs inside the labs."""

import contextlib
import tempfile
from pathlib import Path

from . import xmpp, zephyr
from .gateway import Gateway, link


def show(cleanup):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    gateway = Gateway(
        folder,
        zephyr.adapter(),
        xmpp.adapter(),
        link("classes", "campus", ["help"], "{channel}"),
        link("rooms", "bot", ["help"], xmpp.ROOM_REMOTE),
        link("nodes", "bot", ["help"], xmpp.NODE_REMOTE),
    )
    cleanup.callback(gateway.kill)
    gateway.start().wait_up()
    print(f"Windrose bridges the class `help` in {zephyr.realm()} to help@{xmpp.ROOMS} and a pubsub node.\n")
    carol = xmpp.User("carol")
    room, node = carol.join("help"), carol.node("help").subscribe()
    klass = cleanup.enter_context(contextlib.closing(zephyr.Listener("help", user="alice")))

    question = "The printer on the 2nd floor is out of toner"
    print(f"alice, on Zephyr   $ zwrite -c help -i printers -m '{question}'")
    zephyr.zwrite("help", "printers", question)
    print(f"  the room shows     {room.wait_for(1)[0]}")
    print(f"  the node gets      {node.wait_for(1)[0]}\n")

    answer = "[printers] On my way with a new cartridge"
    print(f"carol, in the room > {answer}")
    room.say(answer)
    text, notice = klass.wait_for(1)[0], klass.relayed()[0]
    print(f"  the class gets     {notice['class']} / {notice['instance']} / {notice['fields'][0]}: {text}")
    print(f"                     (sent by {notice['sender']}, authentic: {notice['authentic']})\n")

    status = Path(f"/proc/{gateway.process.pid}/status").read_text()
    print(f"The gateway holds {int(status.split('VmRSS:')[1].split()[0]) / 1000:.0f} MB resident.")
    gateway.stop()


if __name__ == "__main__":
    with contextlib.ExitStack() as stack:
        show(stack)
