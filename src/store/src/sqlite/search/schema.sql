-- Its rowid is a document's position, negated. FTS5 reads a term's whole list to go through it backwards once anything
-- was deleted securely, so the newest must come first. A step within a page costs its length, so pages are small.
CREATE VIRTUAL TABLE postings USING fts5(terms, content='', detail=none, columnsize=0, tokenize=ascii);
INSERT INTO postings (postings, rank) VALUES ('pgsz', 1000), ('usermerge', 2);

-- `terms` is kept because FTS5 needs it to delete a row, and the log no longer has the message by then. `message` is
-- set only for a corrected one. Times are in milliseconds.
CREATE TABLE documents (
    position INTEGER PRIMARY KEY,
    version  INTEGER NOT NULL,
    series   INTEGER NOT NULL,
    time     INTEGER NOT NULL,
    readers  BLOB NOT NULL,
    expires  INTEGER,
    message  BLOB,
    terms    BLOB NOT NULL
) STRICT;
CREATE INDEX documents_by_series ON documents (series, version);
CREATE INDEX documents_by_expiry ON documents (expires) WHERE expires IS NOT NULL;
CREATE INDEX documents_by_message ON documents (message) WHERE message IS NOT NULL;

-- `key` is the folded name, and `channel` one of its spellings. A row goes with its last document.
CREATE TABLE series (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    key       BLOB NOT NULL,
    is_queued INTEGER NOT NULL,
    channel   TEXT NOT NULL,
    UNIQUE (key, is_queued)
) STRICT;

-- The lowest and the highest position of each minute. Times need not rise with positions, since clocks jump.
CREATE TABLE minutes (
    minute INTEGER PRIMARY KEY,
    first  INTEGER NOT NULL,
    last   INTEGER NOT NULL
) STRICT;

CREATE TABLE state (
    source      BLOB,
    position    INTEGER NOT NULL,
    needs_merge INTEGER NOT NULL
) STRICT;
INSERT INTO state VALUES (NULL, 0, FALSE);
