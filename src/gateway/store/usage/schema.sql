-- Version 1 of the usage ledger. `start` and `hour` are Unix seconds.

-- Each run of a gateway. Its times are Unix milliseconds.
CREATE TABLE writers (
    id INTEGER PRIMARY KEY,
    number INTEGER NOT NULL DEFAULT 0,
    started INTEGER NOT NULL DEFAULT 0,
    through INTEGER NOT NULL DEFAULT 0,
    stopped INTEGER NOT NULL DEFAULT 0,
    waived INTEGER NOT NULL DEFAULT 0,
    held INTEGER NOT NULL DEFAULT 0,
    hour INTEGER NOT NULL DEFAULT 0
) STRICT;

-- The batches that are not in the totals yet.
CREATE TABLE journal (
    writer INTEGER NOT NULL,
    last INTEGER NOT NULL,
    batch BLOB NOT NULL,
    UNIQUE (writer, last)
) STRICT;

-- Which of a writer's batches ends each of its hours.
CREATE TABLE writer_hours (
    writer INTEGER,
    hour INTEGER,
    last INTEGER NOT NULL,
    PRIMARY KEY (writer, hour)
) STRICT, WITHOUT ROWID;

-- Each writer's own totals, as of its batch `number`.
CREATE TABLE hours (
    start INTEGER, consumer TEXT, plan TEXT, route TEXT, writer INTEGER, number INTEGER,
    requests INTEGER, refused INTEGER, cost INTEGER, llm_tokens INTEGER, bytes INTEGER, messages INTEGER,
    PRIMARY KEY (start, consumer, plan, route, writer)
) STRICT, WITHOUT ROWID;

-- The sums of `hours` over all writers.
CREATE TABLE days (
    start INTEGER, consumer TEXT, plan TEXT, route TEXT,
    requests INTEGER, refused INTEGER, cost INTEGER, llm_tokens INTEGER, bytes INTEGER, messages INTEGER,
    PRIMARY KEY (start, consumer, plan, route)
) STRICT, WITHOUT ROWID;

CREATE TABLE months (
    start INTEGER, consumer TEXT, plan TEXT, route TEXT,
    requests INTEGER, refused INTEGER, cost INTEGER, llm_tokens INTEGER, bytes INTEGER, messages INTEGER,
    PRIMARY KEY (start, consumer, plan, route)
) STRICT, WITHOUT ROWID;

PRAGMA application_id = 1397183827;
PRAGMA user_version = 1;
