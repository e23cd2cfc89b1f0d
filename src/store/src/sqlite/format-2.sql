-- The events and records of format 2 have fields that a reader of format 1 would pass over.

-- Format 1 left what it deleted in the file's free space. This table is dropped once the file has been rewritten.
CREATE TABLE needs_vacuum (unused INTEGER) STRICT;

-- Senders' dedupe keys, oldest first, each with the answer that it got. The fingerprint tells a repeat from another use of
-- its key. Keys from format 1 have none. A position is about the bytes of all answers so far.
CREATE TABLE answers (
    position    INTEGER PRIMARY KEY,
    key         BLOB NOT NULL,
    time        INTEGER NOT NULL,
    receipts    TEXT NOT NULL,
    fingerprint BLOB
) STRICT;
CREATE TABLE answers_by_key (
    key      BLOB PRIMARY KEY,
    position INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO answers SELECT age * 180, key, time, receipts, NULL FROM seen;
INSERT INTO answers_by_key SELECT key, age * 180 FROM seen ORDER BY key;
DROP TABLE seen;

-- What each channel's events take, with their files.
ALTER TABLE events ADD COLUMN file_bytes INTEGER NOT NULL DEFAULT 0;
CREATE TABLE channel_sizes (
    channel BLOB PRIMARY KEY,
    bytes   INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
INSERT INTO channel_sizes SELECT channel, octet_length(body) FROM events WHERE true
    ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes;

-- The scattered indexes are written later and in bulk. `placements` and `channel_sizes` have the events up to `seq`, and
-- `answers_by_key` has at least the answers up to `position`.
CREATE TABLE indexed_through (
    seq      INTEGER NOT NULL,
    position INTEGER NOT NULL
) STRICT;
INSERT INTO indexed_through
    VALUES (coalesce((SELECT max(seq) FROM events), 0), coalesce((SELECT max(position) FROM answers), 0));

-- Finds the entries that concern a message, and a message by an id that it has elsewhere. A plain post has no row here.
CREATE TABLE index_keys (
    key BLOB NOT NULL,
    seq INTEGER NOT NULL,
    PRIMARY KEY (key, seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX index_keys_by_seq ON index_keys (seq);

-- A backup holds its files here. A gateway moves them to the folder `files` when it opens the database.
CREATE TABLE chunks (
    blob   TEXT NOT NULL,
    number INTEGER NOT NULL,
    bytes  BLOB NOT NULL,
    UNIQUE (blob, number)
) STRICT;
