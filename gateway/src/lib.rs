//! Hands HTTP calls to noodles.
