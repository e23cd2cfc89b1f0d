import contextlib

import pytest

from harness import ldap, mail, realm, service, unique, websub, xmpp, zaqar, zephyr
from harness.browser import Browser, Chromiums
from harness.cluster import Cluster
from harness.gateway import OPEN_RULES, Gateway
from harness.person import Person
from harness.webhook import Hook

pytest_plugins = ["harness.peers"]


@pytest.fixture
def cleanup():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def name():
    """For the channel, class, room and node of one test."""
    return unique("help")


@pytest.fixture
def gateway(tmp_path, cleanup):
    def make(*tables, **options):
        made = Gateway(tmp_path / unique("gateway"), *tables, **options)
        cleanup.callback(lambda: made.log_file.exists() and print(made.log_file.read_text()[-5000:]))
        cleanup.callback(made.kill)
        return made

    return make


@pytest.fixture
def listen(cleanup):
    return lambda *classes, **who: cleanup.enter_context(contextlib.closing(zephyr.Listener(*classes, **who)))


@pytest.fixture
def log_in(cleanup):
    return lambda user: cleanup.enter_context(contextlib.closing(xmpp.User(user)))


@pytest.fixture
def hook(cleanup):
    return lambda **options: cleanup.enter_context(contextlib.closing(Hook(**options)))


@pytest.fixture
def web(cleanup):
    return cleanup.enter_context(contextlib.closing(websub.Web()))


@pytest.fixture
def with_hub(gateway):
    def start(*tables, http=None, **keys):
        running = gateway(websub.adapter(**keys), *tables, http=websub.reachable() | (http or {})).start()
        running.hub, running.topics = running.api + "/websub/hub", running.api + "/websub/topics/"
        return running

    return start


@pytest.fixture
def nats(tmp_path, cleanup):
    return lambda **options: Cluster(tmp_path / "nats", cleanup, **options)


@pytest.fixture
def slapd(tmp_path, cleanup):
    return lambda *entries: ldap.Slapd(tmp_path / unique("slapd"), cleanup, *entries)


@pytest.fixture
def postfix(cleanup):
    return mail.Postfix(cleanup)


@pytest.fixture
def with_mail(gateway, postfix):
    def start(*tables, rules=OPEN_RULES, **keys):
        options = dict(rules=rules, http=websub.reachable(), identity={"mail_domain": "example.org"})
        return gateway(postfix.adapter(**keys), *tables, **options).start()

    return start


@pytest.fixture(scope="session")
def real_zaqar():
    with zaqar.server() as url:
        yield url


@pytest.fixture
def people():
    return lambda running, *names: [Person(running, name) for name in names]


@pytest.fixture(scope="session")
def chromiums():
    with contextlib.closing(Chromiums()) as pool:
        yield pool


@pytest.fixture
def browse(cleanup, chromiums):
    def start(running, person=None):
        browser = Browser(running, cleanup.enter_context(chromiums.lend()))
        return browser.sign_in(person.token) if person else browser

    return start


@pytest.fixture
def hosting(gateway):
    """Starts a gateway that is a component."""

    def start(*tables, rules=service.RULES, is_up=True, **slot):
        running = gateway(service.adapter(**slot), *tables, rules=rules).start()
        return running.wait_up() if is_up else running

    return start


@pytest.fixture
def clients(cleanup):
    def log_in(*users, **options):
        made = [cleanup.enter_context(contextlib.closing(service.Client(user, **options))) for user in users]
        for client in made:
            client.forget_bot()
            client.online().stanzas.clear()
        return made

    return log_in


@pytest.fixture
def serving(gateway, cleanup):
    """Starts a gateway in zephyrd's place, with zephyrd's rules."""

    def start(*tables):
        made = gateway(zephyr.server_adapter(), *tables, rules=realm.imported_rules())
        return cleanup.enter_context(realm.served_by(made)).wait_up()

    return start
