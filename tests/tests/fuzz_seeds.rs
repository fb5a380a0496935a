//! A short, seeded run of each fuzz target's check. `make fuzz` runs them for longer, guided by coverage.

#[path = "../../fuzz/src/mod.rs"]
mod checks;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::path::Path;

fn run(target: &str, mutations: usize, check: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let seeds: Vec<_> = folder.read_dir().unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(!seeds.is_empty());
    for seed in seeds {
        check(&seed);
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..mutations {
            let mut input = seed.clone();
            for _ in 0..random.random_range(1..4) {
                let start = random.random_range(0..=input.len());
                let end = input.len().min(start + random.random_range(0..3));
                let bytes: Vec<u8> = (0..random.random_range(0..3)).map(|_| random.random()).collect();
                input.splice(start..end, bytes);
            }
            assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "on the input {}", input.escape_ascii());
        }
    }
}

#[test]
fn a_ring_is_an_exact_queue_and_stays_in_bounds_when_its_peer_lies() {
    run("ring", 1000, checks::ring::check);
}

#[test]
fn any_message_from_a_noodle_is_decoded_or_refused() {
    run("messages", 1000, checks::messages::check);
}

#[test]
fn damage_to_the_ledger_spares_the_records_around_it() {
    run("ledger", 10, checks::ledger::check);
}

#[test]
fn any_manifest_is_refused_printably_or_sent_unchanged() {
    run("manifest", 300, checks::manifest::check);
}
