//! The messages between the gateway, its workers and their noodles.
