"""Going from release 0.1 to the binary under test."""

from . import eventually
from .gateway import BINARY


def retire(site):
    """Kills 0.1. The next start is that of the binary under test, with the same settings."""
    site.kill()
    site.binary = BINARY
    return site


def restart(site, *adapters):
    """Waits for these adapters to be up here. In a cluster, `wait_up` would take the killed gateway's word for it."""
    site.kill()
    earlier = len(site.log())
    site.start()

    def up_here():
        return {line["adapter"] for line in site.log()[earlier:] if line["message"] == "adapter is up"}

    eventually(lambda: up_here() >= set(adapters), f"{adapters} to be up")
    return site


def upgrade(site, *adapters):
    return restart(retire(site), *adapters)


def as_far_as(earlier, found):
    """`found`, less the keys that `earlier` lacks, since a later version may add some."""
    if isinstance(earlier, dict) and isinstance(found, dict):
        return {key: as_far_as(earlier[key], value) for key, value in found.items() if key in earlier}
    if isinstance(earlier, list) and isinstance(found, list):
        return [*map(as_far_as, earlier, found), *found[len(earlier) :]]
    return found


def shown(person, *paths):
    """What the API answers at each path."""
    answers = {path: person.ask("GET", path) for path in paths}
    assert all(answer.status == 200 for answer in answers.values()), answers
    return {path: answer.json() for path, answer in answers.items()}


def assert_still_shown(person, earlier):
    assert as_far_as(earlier, shown(person, *earlier)) == earlier


def subscribe_hook(person, channel, receiver, *options):
    """Returns the subscription's id, once the receiver has agreed."""
    id = person.subscribe(channel, "--endpoint", receiver.url, *options)["id"]
    eventually(lambda: person("subscription", "show", id)["state"] == "active", "consent")
    return id


def texts_of(posts):
    return [post.json()["text"] for post in posts]
