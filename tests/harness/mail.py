"""A private Postfix with OpenDKIM, set up by the guide's own lines, and people who use it."""

import base64
import contextlib
import email.policy
import json
import os
import re
import shutil
import signal
import smtplib
import socket
import subprocess
import tempfile
import threading
from email.message import EmailMessage
from email.utils import make_msgid
from pathlib import Path

import dkim

from . import Collector, eventually
from .gateway import ROOT
from .websub import free_port

DOMAIN, PASSWORD = "lists.example.org", "relay-password"
WITHOUT_MTA = '[adapter.mail]\ntype = "email"\ndomain = "l.example"\nsmtp_listen = "127.0.0.1:0"'
SERVICES = """
    pickup    unix n - n 1 1 pickup
    cleanup   unix n - n - 0 cleanup
    qmgr      unix n - n 300 1 qmgr
    tlsmgr    unix - - n 1000? 1 tlsmgr
    rewrite   unix - - n - - trivial-rewrite
    bounce    unix - - n - 0 bounce
    defer     unix - - n - 0 bounce
    trace     unix - - n - 0 bounce
    proxymap  unix - - n - - proxymap
    error     unix - - n - - error
    retry     unix - - n - - error
    virtual   unix - n n - - virtual
    lmtp      unix - - n - - lmtp
    anvil     unix - - n - 1 anvil
    scache    unix - - n - 1 scache
    postlog   unix-dgram n - n - 1 postlogd
"""


def guide(first_line):
    """The lines of the block in docs/email.md that starts so."""
    return re.search(rf"^{re.escape(first_line)}\n(.*?)^```", (ROOT / "docs/email.md").read_text(), re.M | re.S)[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def make_certificate(folder):
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext basicConstraints=CA:FALSE".split()
    files = ["-addext", "subjectAltName=DNS:localhost", "-out", certificate, "-keyout", key]
    subprocess.run(command + files, check=True, capture_output=True)
    return certificate, key


def letter(sender, to, text="", subject=None, **headers):
    message = EmailMessage()
    fields = {"From": sender, "To": to, "Subject": subject, "Message-ID": make_msgid(domain="mua.example")}
    for name, value in (fields | {name.replace("_", "-"): value for name, value in headers.items()}).items():
        if value is not None:
            message[name] = value
    message.set_content(text)
    return message


def reply(original, sender, text, **headers):
    """As a mail program writes one."""
    quoted = "".join(f"> {line}\n" for line in text_of(original).splitlines())
    text = f"{text}\n\nOn {original['Date']}, {original['From']} wrote:\n{quoted}"
    cited = dict(
        In_Reply_To=original["Message-ID"], References=f"{original['References'] or ''} {original['Message-ID']}"
    )
    to = (original["Reply-To"] or original["From"]).addresses[0].addr_spec
    return letter(sender, to, text, f"Re: {original['Subject']}", **cited | headers)


def text_of(message):
    return message.get_body(["plain"]).get_content().strip()


def links_in(message):
    return re.findall(r"http://\S+", text_of(message))


class Postfix:
    """It has a mailbox for each name at example.org and elsewhere.example, and refuses or bounces a few."""

    def __init__(self, cleanup):
        self.folder = folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="postfix")))
        self.port, self.submission_port, self.tls_port = (free_port() for _ in range(3))
        self.socket, self.master = folder / "queue/windrose/lmtp", None
        self._make_folders()
        self.certificate, self.key = make_certificate(folder)
        self._configure()
        self._start_opendkim(cleanup)
        cleanup.callback(lambda: print((folder / "log").read_text()[-2000:]))
        cleanup.callback(self.stop)
        self.start()
        cleanup.callback((is_over := threading.Event()).set)
        threading.Thread(target=self._keep_flushing, args=[is_over], daemon=True).start()

    def _keep_flushing(self, is_over):
        """With retries so quick, Postfix can find a mail still locked by the last try. It then shelves it for 60 s."""
        while not is_over.wait(2):
            with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as queue_manager:
                queue_manager.connect(str(self.folder / "queue/public/qmgr"))
                queue_manager.sendall(b"AI")  # Scan the incoming queue, whatever its time stamps say.

    def _make_folders(self):
        self.folder.chmod(0o755)
        queues = (
            "incoming active deferred defer bounce trace corrupt hold flush private public windrose opendkim".split()
        )
        for name in ["sasl", "queue/pid", "data", "mail", *(f"queue/{queue}" for queue in queues)]:
            (self.folder / name).mkdir(parents=True)
            if name not in ("sasl", "queue/pid"):
                shutil.chown(self.folder / name, "nobody" if name == "mail" else "postfix", "postfix")
        self.socket.parent.chmod(0o2750)
        (self.folder / "queue/maildrop").mkdir(0o730)
        for name in ["maildrop", "public"]:
            shutil.chown(self.folder / "queue" / name, "postfix", "postdrop")
        (self.folder / "queue/maildrop").chmod(0o1730)

    def _configure(self):
        folder = self.folder
        main = f"""
            compatibility_level = 3.6
            queue_directory = {folder}/queue
            data_directory = {folder}/data
            maillog_file_prefixes = {folder}
            maillog_file = {folder}/log
            myhostname = mx.example.org
            mydestination =
            alias_maps =
            inet_protocols = ipv4
            mynetworks = 127.0.0.1/32
            default_transport = error:no mail leaves this lab
            smtpd_peername_lookup = no
            smtpd_error_sleep_time = 0
            in_flow_delay = 0
            enable_long_queue_ids = yes
            minimal_backoff_time = 1s
            maximal_backoff_time = 1s
            queue_run_delay = 1s
            transport_retry_time = 1s
            virtual_mailbox_domains = example.org elsewhere.example
            virtual_mailbox_base = {folder}/mail
            virtual_mailbox_maps = regexp:{folder}/mailboxes
            virtual_uid_maps = static:65534
            virtual_gid_maps = static:65534
            smtpd_reject_unlisted_recipient = no
            smtpd_recipient_restrictions = check_recipient_access regexp:{folder}/access
            smtpd_end_of_data_restrictions = check_recipient_access regexp:{folder}/access_after_data
            smtpd_tls_cert_file = {self.certificate}
            smtpd_tls_key_file = {self.key}
            cyrus_sasl_config_path = {folder}/sasl
            smtpd_sasl_local_domain = lab
        """
        login = "-o smtpd_sasl_auth_enable=yes -o smtpd_client_restrictions=permit_sasl_authenticated,reject"
        master = f"""
            127.0.0.1:{self.port} inet n - n - - smtpd
            127.0.0.1:{self.submission_port} inet n - n - - smtpd -o smtpd_tls_security_level=encrypt {login}
            127.0.0.1:{self.tls_port} inet n - n - - smtpd -o smtpd_tls_wrappermode=yes {login}
        """
        advised = guide("# /etc/postfix/main.cf")
        (folder / "main.cf").write_text(re.sub(r"(?m)^ +", "", main) + advised)
        (folder / "master.cf").write_text(re.sub(r"(?m)^ +", "", master + SERVICES))
        (folder / "mailboxes").write_text("if !/^gone@/\n/^(.+@.+)$/ mailboxes/\nendif\n")
        (folder / "sasl/smtpd.conf").write_text(f"mech_list: PLAIN LOGIN\nsasldb_path: {folder}/sasldb\n")
        for user in ["windrose", "alice", "mallory"]:
            command = ["saslpasswd2", "-cp", "-f", folder / "sasldb", "-u", "lab", user]
            subprocess.run(command, input=PASSWORD.encode(), check=True)
        (folder / "sasldb").chmod(0o644)
        self._refuse("")

    def _start_opendkim(self, cleanup):
        """It verifies what comes from 127.0.0.2, and signs what the gateway sends."""
        folder = self.folder
        milter = folder / "queue/opendkim/opendkim.sock"
        public = subprocess.check_output(["openssl", "pkey", "-in", self.key, "-pubout", "-outform", "DER"])
        self.dkim_record = f"v=DKIM1; k=rsa; p={base64.b64encode(public).decode()}"
        domains = ["example.org", "elsewhere.example"]
        (folder / "keys").write_text("".join(f"lab._domainkey.{domain} {self.dkim_record}\n" for domain in domains))
        own = f"Socket local:{milter}\nUMask 0\nSelector lab\nKeyFile {self.key}\nRequireSafeKeys no\n"
        own += "Canonicalization relaxed/simple\n"  # As Debian has it.
        (folder / "opendkim.conf").write_text(f"{guide('# /etc/opendkim.conf')}{own}TestPublicKeys {folder}/keys\n")
        process = cleanup.enter_context(subprocess.Popen(["opendkim", "-f", "-x", folder / "opendkim.conf"]))
        cleanup.callback(process.kill)
        eventually(milter.exists, "OpenDKIM")

    def start(self):
        self.master = subprocess.Popen(
            ["/usr/lib/postfix/sbin/master", "-c", self.folder, "-d"], start_new_session=True
        )
        eventually(lambda: listens(self.port), "Postfix")

    def stop(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.master.pid, signal.SIGKILL)
        self.master.wait()
        eventually(lambda: not listens(self.port), "Postfix to end")

    def refuse(self, rules, after_data=""):
        """Lines of an access table for recipients."""
        self.stop()
        self._refuse(rules, after_data)
        self.start()

    def _refuse(self, rules, after_data=""):
        (self.folder / "access_after_data").write_text(f"{after_data}\n")
        (self.folder / "access").write_text(f"{rules}\n")

    def adapter(self, **changes):
        keys = {"type": "email", "domain": DOMAIN, "lmtp_listen": str(self.socket), "smtp_listen": "127.0.0.1:0"}
        keys |= {"relay": f"smtp://127.0.0.1:{self.port}", "authserv_id": "mx.example.org"}
        keys |= {"verified_domains": ["example.org"]} | changes
        return "[adapter.mail]\n" + "".join(f"{key} = {json.dumps(it)}\n" for key, it in keys.items() if it is not None)

    def sign(self, message, **options):
        """For its author's domain."""
        data, domain = message.as_bytes(policy=email.policy.SMTP), message["From"].addresses[0].domain
        return dkim.sign(data, b"lab", domain.encode(), self.key.read_bytes(), **options) + data

    def send(self, message, signed=True, return_path=None):
        """From outside the MTA's own network."""
        data = self.sign(message) if signed else message.as_bytes(policy=email.policy.SMTP)
        sender = message["From"].addresses[0].addr_spec if return_path is None else return_path
        self.send_raw(sender, [address.addr_spec for address in message["To"].addresses], data)

    def send_until_taken(self, message):
        """For a Postfix that may be restarting."""

        def is_taken():
            with contextlib.suppress(OSError, smtplib.SMTPException):
                return self.send(message) or True

        eventually(is_taken, "Postfix to take a mail")

    def send_raw(self, sender, recipients, data):
        with smtplib.SMTP("127.0.0.1", self.port, "mua.example", source_address=("127.0.0.2", 0)) as client:
            client.sendmail(sender, recipients, re.sub(rb"\r?\n", b"\r\n", data))

    def submit(self, user, recipients, data):
        """As one of the site's users, who logs in."""
        with smtplib.SMTP("127.0.0.1", self.submission_port, "mua.example", source_address=("127.0.0.2", 0)) as client:
            client.starttls()
            client.login(user, PASSWORD)
            client.sendmail(f"{user}@example.org", recipients, re.sub(rb"\r?\n", b"\r\n", data))

    def sendmail(self, sender, recipient, data):
        """As a user with a shell on the MTA's host."""
        subprocess.run(["/usr/sbin/sendmail", "-C", self.folder, "-f", sender, recipient], input=data, check=True)

    def mailbox(self, address):
        return Mailbox(self, address if "@" in address else f"{address}@example.org")


class Mailbox(Collector):
    """`received` has the text of each mail, in the order in which Postfix took them."""

    def __init__(self, postfix, address):
        self.folder, self.address, self.endpoint = postfix.folder / "mail/mailboxes/new", address, f"mailto:{address}"
        self.read = {}

    def messages(self):
        for file in set(self.folder.glob("*")) - set(self.read):
            self.read[file] = email.message_from_bytes(file.read_bytes(), policy=email.policy.default)
            self.read[file].raw = file.read_bytes()
        own = [message for message in self.read.values() if message["Delivered-To"] == self.address]
        return sorted(own, key=lambda message: re.search(r"id (\w+)", message["Received"])[1])

    def received(self):
        return [text_of(message) for message in self.messages()]

    def expect(self, subject):
        """The newest whose subject has these words."""

        def found():
            return [message for message in self.messages() if subject in message["Subject"]]

        return eventually(found, lambda: f"{subject!r}; got {[it['Subject'] for it in self.messages()]}")[-1]


def connect(gateway, source="127.0.0.1"):
    """Straight to the gateway, as a device does."""
    address = [line["address"] for line in gateway.log() if line.get("server") == "smtp"][-1]
    return smtplib.SMTP("localhost", int(address.split(":")[1]), "device", 30, (source, 0))
