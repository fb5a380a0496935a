//! Compiles components, and runs them in noodles.
