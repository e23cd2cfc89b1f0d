"""A real slapd, with people and groups."""

import base64
import shutil
import subprocess

from . import eventually
from .machine import free_port
from .mail import listens, make_certificate

BASE = "dc=example,dc=org"
PEOPLE, GROUPS = f"ou=people,{BASE}", f"ou=groups,{BASE}"
ADMIN, READER, PASSWORD = f"cn=admin,{BASE}", f"cn=windrose,{BASE}", "directory-password"
SETTINGS = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/nis.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {certificate}
TLSCertificateKeyFile {key}
sizelimit {size_limit}
database mdb
maxsize 1073741824
dbnosync
suffix "{base}"
rootdn "{admin}"
rootpw {password}
directory {data}
index objectClass eq
access to * by users read by anonymous auth
"""
# As Debian ships it, slapd gives 500 entries at most, paged or not.
PAGED_ONLY = "size.soft=500 size.hard=500 size.prtotal=unlimited"


def entry(dn, **attributes):
    """As LDIF."""
    lines = [("dn", dn)]
    for name, values in attributes.items():
        lines += [(name, value) for value in ([values] if isinstance(values, str) else values)]
    return "".join(f"{name}:: {base64.b64encode(value.encode()).decode()}\n" for name, value in lines) + "\n"


def dn_of(name):
    """`@NAME` is a group."""
    return f"cn={name[1:]},{GROUPS}" if name.startswith("@") else f"uid={name},{PEOPLE}"


def person(name, mail=None, dn=None):
    mail = f"{name}@example.org" if mail is None else mail
    return entry(dn or dn_of(name), objectClass="inetOrgPerson", uid=name, cn=name, sn=name, mail=mail)


def group(name, *members):
    """A groupOfNames may not be empty, so each also has a member that does not exist."""
    return entry(dn_of(f"@{name}"), objectClass="groupOfNames", cn=name, member=map(dn_of, ["@none", *members]))


def posix_group(name, *members):
    return entry(dn_of(f"@{name}"), objectClass="posixGroup", cn=name, gidNumber="1000", memberUid=members)


SKELETON = [
    entry(BASE, objectClass=["dcObject", "organization"], dc="example", o="Example"),
    entry(PEOPLE, objectClass="organizationalUnit", ou="people"),
    entry(GROUPS, objectClass="organizationalUnit", ou="groups"),
    entry(READER, objectClass=["organizationalRole", "simpleSecurityObject"], cn="windrose", userPassword=PASSWORD),
]


class Slapd:
    def __init__(self, folder, cleanup, *entries):
        folder.mkdir()
        self.folder, self.process, self.settings = folder, None, folder / "slapd.conf"
        self.url, self.tls_url = f"ldap://localhost:{free_port()}", f"ldaps://localhost:{free_port()}"
        self.certificate, self.key = make_certificate(folder)
        (folder / "password").write_text(PASSWORD + "\n")
        cleanup.callback(self.stop)
        self.replace(*entries).start()

    def table(self, **changes):
        """The gateway's `[directory]`. A key that is given as None is left out."""
        keys = dict(url=self.tls_url, ca_file=self.certificate, bind_dn=READER, password_file=self.folder / "password")
        keys |= dict(people=PEOPLE, groups=GROUPS, refresh="1h") | changes
        return "[directory]\n" + "".join(f'{key} = "{value}"\n' for key, value in keys.items() if value is not None)

    def _configure(self, size_limit):
        files = dict(certificate=self.certificate, key=self.key, data=self.folder / "data")
        names = dict(base=BASE, admin=ADMIN, password=PASSWORD)
        self.settings.write_text(SETTINGS.format(size_limit=size_limit, **files, **names))

    def replace(self, *entries):
        """Stops it, and leaves it with only these entries."""
        self.stop()
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        (self.folder / "data").mkdir()
        self._configure(PAGED_ONLY)
        ldif = "".join([*SKELETON, *entries])
        subprocess.run(["/usr/sbin/slapadd", "-q", "-f", self.settings], input=ldif, text=True, check=True)
        return self

    def start(self, size_limit=PAGED_ONLY):
        self.stop()
        self._configure(size_limit)
        urls = [self.url, self.tls_url]
        listening = " ".join(urls).replace("localhost", "127.0.0.1")
        self.process = subprocess.Popen(["/usr/sbin/slapd", "-d", "0", "-f", self.settings, "-h", listening])
        eventually(lambda: all(listens(int(url.rpartition(":")[2])) for url in urls), "slapd")
        return self

    def stop(self):
        if self.process:
            self.process.terminate()
            self.process.wait()
        self.process = None

    def command(self, tool, *arguments, who=ADMIN):
        return [tool, "-x", "-H", self.url, "-D", who, "-w", PASSWORD, *arguments]

    def _change(self, tool, ldif="", *arguments):
        subprocess.run(self.command(tool, *arguments), input=ldif, text=True, check=True, stdout=subprocess.DEVNULL)

    def add(self, *entries):
        self._change("ldapadd", "".join(entries))

    def remove(self, *names):
        self._change("ldapdelete", "", *map(dn_of, names))

    def set_members(self, name, *members):
        values = "".join(f"member: {dn_of(member)}\n" for member in ["@none", *members])
        self._change("ldapmodify", f"dn: {dn_of('@' + name)}\nchangetype: modify\nreplace: member\n{values}")
