-- The dashboard's charts: what one run of one node saw of a tenant, or of all ('') in `step` microseconds from `start`.
CREATE TABLE history (
    tenant TEXT NOT NULL,
    step BIGINT NOT NULL,
    start BIGINT NOT NULL,
    node TEXT NOT NULL,
    run TEXT NOT NULL,
    sample BLOB NOT NULL,
    PRIMARY KEY (tenant, step, start, node, run)
);
CREATE INDEX history_by_age ON history (step, start);
