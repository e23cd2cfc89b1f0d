-- The log. `channel` is the folded name, and `body` the event as JSON.
CREATE TABLE events (
    seq     INTEGER PRIMARY KEY,
    id      BLOB NOT NULL,
    channel BLOB NOT NULL,
    key     TEXT,
    body    TEXT NOT NULL
) STRICT;
CREATE INDEX events_by_id ON events (id);
CREATE INDEX events_by_key ON events (channel, key) WHERE key IS NOT NULL;

-- A row for an event's own channel (`below` is 0) and for each ancestor short of the root (1), so
-- that reading a subtree from a cursor costs the same however busy other channels are.
CREATE TABLE placements (
    channel BLOB NOT NULL,
    below   INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (channel, below, seq)
) STRICT, WITHOUT ROWID;

-- The newest `seq` at the last trim. Cursors never go back, even once the log is empty.
CREATE TABLE head (seq INTEGER NOT NULL) STRICT;
INSERT INTO head VALUES (0);

-- Senders' dedupe keys, oldest first, each with the answer that it got.
CREATE TABLE seen (
    age      INTEGER PRIMARY KEY,
    key      BLOB NOT NULL UNIQUE,
    time     INTEGER NOT NULL,
    receipts TEXT NOT NULL
) STRICT;

CREATE TABLE records (
    key      TEXT PRIMARY KEY,
    value    BLOB NOT NULL,
    revision INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
