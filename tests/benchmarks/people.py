"""A campus's directory beside ldapsearch, and settings with many principals."""

import multiprocessing
import random
import re
import subprocess
import time
from pathlib import Path

from harness import eventually, ldap
from harness.gateway import OPEN_RULES, TOKEN, Gateway

from .measuring import compare

PEOPLE, GROUPS, GROUPS_EACH = 50_000, 2_000, 5
ATTRIBUTES = {ldap.PEOPLE: ["(uid=*)", "uid", "mail"], ldap.GROUPS: ["(objectClass=groupOfNames)", "cn", "member"]}
RULES = OPEN_RULES + '[channel.bench]\npublish = ["group:staff"]'


def campus() -> list[str]:
    """Each person is in five groups, and each group in one of twenty faculties. The faculties are the staff."""
    names, chance = [f"p{number}" for number in range(PEOPLE - 1)] + ["frank"], random.Random(0)
    members: list[list[str]] = [[] for _ in range(GROUPS - 21)]
    for name in names:
        for group in chance.sample(members, GROUPS_EACH):
            group.append(name)
    entries = [*map(ldap.person, names), *(ldap.group(f"g{number}", *them) for number, them in enumerate(members))]
    for faculty in range(20):
        entries.append(ldap.group(f"f{faculty}", *(f"@g{number}" for number in range(faculty, len(members), 20))))
    return [*entries, ldap.group("staff", *(f"@f{faculty}" for faculty in range(20)))]


def timed(work) -> dict:
    began = time.perf_counter()
    work()
    return {"seconds": round(time.perf_counter() - began, 3)}


def megabytes(site: Gateway, field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{site.process.pid}/status").read_text())[1]) / 1000


def run(folder: Path, cleanup, post_load) -> None:
    with multiprocessing.Pool(1) as apart:
        server = ldap.Slapd(folder / "slapd", cleanup, *apart.apply(campus))
    alone = Gateway(folder / "alone", rules=OPEN_RULES)
    site = Gateway(folder / "site", server.table(url=server.url, ca_file=None), rules=RULES)
    for gateway in (alone, site):
        cleanup.callback(gateway.kill)
        gateway.start()
    eventually(lambda: site.ask(TOKEN, "GET", "directory").json()["people"] == PEOPLE, "the first copy")

    def list_all() -> None:
        for base, question in ATTRIBUTES.items():
            command = server.command("ldapsearch", "-LLL", "-E", "pr=500/noprompt", "-b", base, who=ldap.READER)
            subprocess.run([*command, *question], check=True, stdout=subprocess.DEVNULL)

    def refresh() -> None:
        assert site.ask(TOKEN, "POST", "directory/refresh", {}).json()["state"] == "up"

    def refresh_after_change() -> dict:
        server.add(ldap.person(f"new{time.time_ns()}"))
        return timed(refresh)

    contenders = {"with a change": refresh_after_change, "with none": lambda: timed(refresh)}
    compare("A refresh", ["seconds"], contenders | {"ldapsearch": lambda: timed(list_all)})
    # The allocator gives memory back only after a while.
    time.sleep(15)
    for field, when in [("RssAnon", "between refreshes"), ("VmHWM", "at the peak")]:
        print(f"The directory adds {megabytes(site, field) - megabytes(alone, field):.0f} MB {when}")
    compare("Posts", ["requests_per_s"], {"directory": lambda: post_load(site), "none": lambda: post_load(alone)})
    compare("Checking settings", ["seconds"], {f"{it} tables": checking(folder, it) for it in (50_000, 5_000)})


def checking(folder: Path, count: int):
    table = '[principal.p{0}]\ngroups = ["g{1}"]\naddresses = ["mailto:p{0}@example.net"]'
    site = Gateway(folder / f"check{count}", *(table.format(number, number % 200) for number in range(count)))
    return lambda: timed(lambda: site.command("check").check_returncode())
