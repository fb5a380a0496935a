-- Totals. Each call is added to one row of every grain. They outlive their tenant, so nothing here refers to one.
CREATE TABLE usage (
    -- 'minute', 'hour', 'month', or 'unexported': by minute, what no event has reported yet.
    grain TEXT NOT NULL,
    start BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    -- The `since` of the terms that the calls arrived under, or 0.
    priced_since BIGINT NOT NULL,
    invocations BIGINT NOT NULL,
    errors BIGINT NOT NULL,
    guest_cycles BIGINT NOT NULL,
    host_cycles BIGINT NOT NULL,
    cpu_ns BIGINT NOT NULL,
    wall_ns BIGINT NOT NULL,
    bytes_in BIGINT NOT NULL,
    bytes_out BIGINT NOT NULL,
    memory_byte_seconds BIGINT NOT NULL,
    memory_byte_ns BIGINT NOT NULL,
    PRIMARY KEY (grain, start, tenant, function, priced_since)
);

-- How many bytes of each segment, of any node's ledger, `usage` includes.
CREATE TABLE cursors (segment TEXT PRIMARY KEY, position BIGINT NOT NULL);

CREATE TABLE plans (name TEXT PRIMARY KEY, plan TEXT NOT NULL);

CREATE TABLE subscriptions (
    tenant TEXT PRIMARY KEY REFERENCES tenants ON DELETE CASCADE,
    plan TEXT REFERENCES plans,
    -- A decimal.
    cap TEXT
);

-- Every plan that a tenant has been on, copied, so that changing a plan leaves the past as it was.
CREATE TABLE terms (
    tenant TEXT NOT NULL,
    since BIGINT NOT NULL,
    name TEXT,
    plan TEXT NOT NULL,
    -- Rises with each row that is written.
    revision BIGINT NOT NULL UNIQUE,
    PRIMARY KEY (tenant, since)
);

-- CloudEvents that wait to be delivered. A node claims one by moving `due` ahead.
CREATE TABLE events (id TEXT PRIMARY KEY, event TEXT NOT NULL, due BIGINT NOT NULL);

-- Each node's answer to another's search of the ledgers, for the moment until that one collects it.
CREATE TABLE findings (
    search TEXT NOT NULL,
    node TEXT NOT NULL,
    found TEXT NOT NULL,
    written BIGINT NOT NULL,
    PRIMARY KEY (search, node)
);
