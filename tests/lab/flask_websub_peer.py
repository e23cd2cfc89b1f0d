"""Flask-WebSub's hub, for celery and flask to load, and its subscriber, which runs with a topic and a port."""

import os
import sys
import threading

import celery
import flask
from flask_websub import hub, subscriber
from werkzeug.serving import make_server

app = flask.Flask("peer")

if __name__ == "__main__":
    topic, port = sys.argv[1:]
    app.config["SERVER_NAME"] = f"127.0.0.1:{port}"
    client = subscriber.Subscriber(
        subscriber.SQLite3SubscriberStorage("held.db"), subscriber.SQLite3TempSubscriberStorage("asked.db")
    )
    app.register_blueprint(client.build_blueprint(url_prefix="/callbacks"))
    client.add_success_handler(lambda topic, callback, mode: print(mode, flush=True))
    client.add_listener(lambda topic, callback, body: print(body, flush=True))
    threading.Thread(target=make_server("127.0.0.1", int(port), app).serve_forever, daemon=True).start()
    with app.app_context():
        held = client.subscribe(**subscriber.discover(topic, 30))
        for command in sys.stdin:
            getattr(client, command.strip())(held)
else:
    app.config["PUBLISH_SUPPORTED"] = True
    tasks = celery.Celery("peer", broker=os.environ["BROKER"])
    app.register_blueprint(
        hub.Hub(hub.SQLite3HubStorage("hub.db"), tasks, REQUEST_TIMEOUT=30).build_blueprint(url_prefix="/hub")
    )
