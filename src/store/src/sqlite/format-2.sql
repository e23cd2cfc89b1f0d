-- Format 2 has the tables of format 1. Its events and records have fields that a reader of format 1 would pass over.

-- Format 1 left what it deleted in the file's free space. This table is dropped once the file has been rewritten.
CREATE TABLE needs_vacuum (unused INTEGER) STRICT;

-- Tells a repeat from another use of its key. Keys from format 1 have none.
ALTER TABLE seen ADD COLUMN fingerprint TEXT;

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
