//! Noodles, their sandbox, shared-memory queues and rollback.
