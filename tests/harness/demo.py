"""What `tests/demo` runs inside the labs."""

import contextlib
import tempfile
from pathlib import Path

from . import eventually, service, zephyr
from .gateway import Gateway, link


def show(cleanup):
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    gateway = Gateway(
        folder,
        zephyr.adapter(),
        service.adapter(),
        link("classes", "campus", ["*"], "{channel}"),
    )
    cleanup.callback(gateway.kill)
    gateway.start().wait_up()
    print(f'Windrose bridges any class in {zephyr.realm()}, with one link: channels = ["*"].\n')
    carol = cleanup.enter_context(contextlib.closing(service.Client("carol"))).online()
    room = carol.room("help").join()
    print(f"carol, on XMPP     > /join {room.jid}")
    eventually(lambda: zephyr.send("help", "personal", b"", "-O", "PING") == "SENT", "the gateway to subscribe")
    print("  the gateway        subscribes to the class `help`\n")
    klass = cleanup.enter_context(contextlib.closing(zephyr.Listener("help", user="alice")))

    question = "The printer on the 2nd floor is out of toner"
    print(f"alice, on Zephyr   $ zwrite -c help -i printers -m '{question}'")
    zephyr.zwrite("help", "printers", question)
    print(f"  the room shows     {room.wait_for(1)[0]}\n")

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
