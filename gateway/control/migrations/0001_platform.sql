-- Times are microseconds since 1970. Flags are 0 or 1.

-- One row. Every change to what is served locks it, so changes commit in the order of their numbers.
CREATE TABLE change_counter (last BIGINT NOT NULL);
INSERT INTO change_counter VALUES (0);

CREATE TABLE changes (number BIGINT PRIMARY KEY, subjects TEXT NOT NULL);

CREATE TABLE nodes (
    id TEXT PRIMARY KEY,
    host TEXT NOT NULL,
    address TEXT NOT NULL,
    release TEXT NOT NULL,
    started BIGINT NOT NULL,
    seen BIGINT NOT NULL,
    progress TEXT NOT NULL
);

-- One row: a value that only the secrets' key decrypts.
CREATE TABLE key_check (sealed BLOB NOT NULL);

CREATE TABLE tenants (
    name TEXT PRIMARY KEY,
    suspended BIGINT NOT NULL DEFAULT 0,
    limits TEXT NOT NULL DEFAULT '{}',
    stored BIGINT NOT NULL DEFAULT 0,
    created BIGINT NOT NULL
);
INSERT INTO tenants (name, created) VALUES ('default', 0);

-- Tenants that have deployed. Usage is kept by name, so a name here is never given to another tenant.
CREATE TABLE used_names (name TEXT PRIMARY KEY);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL,
    role TEXT NOT NULL,
    tenant TEXT REFERENCES tenants ON DELETE CASCADE,
    label TEXT NOT NULL,
    created BIGINT NOT NULL
);
CREATE INDEX tokens_by_tenant ON tokens (tenant);

CREATE TABLE components (
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    hash TEXT NOT NULL,
    bytes BIGINT NOT NULL,
    complete BIGINT NOT NULL DEFAULT 0,
    uploaded BIGINT NOT NULL,
    PRIMARY KEY (tenant, hash)
);

CREATE TABLE chunks (
    tenant TEXT NOT NULL,
    hash TEXT NOT NULL,
    number BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (tenant, hash, number),
    FOREIGN KEY (tenant, hash) REFERENCES components ON DELETE CASCADE
);

CREATE TABLE functions (
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name TEXT NOT NULL,
    newest BIGINT NOT NULL,
    -- Bytes ever logged, which is the position of the newest row of its log.
    logged BIGINT NOT NULL DEFAULT 0,
    updated BIGINT NOT NULL,
    PRIMARY KEY (tenant, name)
);

CREATE TABLE versions (
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    number BIGINT NOT NULL,
    percent BIGINT NOT NULL DEFAULT 0,
    component TEXT NOT NULL,
    settings TEXT NOT NULL,
    created BIGINT NOT NULL,
    PRIMARY KEY (tenant, function, number),
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE,
    FOREIGN KEY (tenant, component) REFERENCES components DEFERRABLE INITIALLY DEFERRED
);
CREATE INDEX live_versions ON versions (tenant, function) WHERE percent > 0;
CREATE INDEX versions_by_component ON versions (tenant, component);

CREATE TABLE logs (
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    position BIGINT NOT NULL,
    written BIGINT NOT NULL,
    -- A JSON array.
    entries TEXT NOT NULL,
    PRIMARY KEY (tenant, function, position),
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE
);
CREATE INDEX logs_by_age ON logs (written);

CREATE TABLE secrets (
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    name TEXT NOT NULL,
    sealed BLOB NOT NULL,
    updated BIGINT NOT NULL,
    PRIMARY KEY (tenant, function, name),
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE
);

CREATE TABLE buckets (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE,
    name TEXT NOT NULL,
    bytes BIGINT NOT NULL DEFAULT 0,
    UNIQUE (tenant, name)
);

CREATE TABLE entries (
    bucket TEXT NOT NULL REFERENCES buckets ON DELETE CASCADE,
    key BLOB NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (bucket, key)
);

CREATE TABLE grants (
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    bucket TEXT NOT NULL REFERENCES buckets ON DELETE CASCADE,
    -- 'own', 'write' or 'read'.
    access TEXT NOT NULL,
    PRIMARY KEY (tenant, function, bucket),
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE
);
CREATE INDEX grants_by_bucket ON grants (bucket);

CREATE TABLE domains (name TEXT PRIMARY KEY, tenant TEXT NOT NULL REFERENCES tenants ON DELETE CASCADE);
CREATE INDEX domains_by_tenant ON domains (tenant);

CREATE TABLE routes (
    pattern TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE
);
CREATE INDEX routes_by_function ON routes (tenant, function);

CREATE TABLE schedules (
    tenant TEXT NOT NULL,
    function TEXT NOT NULL,
    expression TEXT NOT NULL,
    due BIGINT NOT NULL,
    PRIMARY KEY (tenant, function, expression),
    FOREIGN KEY (tenant, function) REFERENCES functions ON DELETE CASCADE
);
CREATE INDEX schedules_by_due ON schedules (due);
