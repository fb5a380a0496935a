//! A ledger with anything at all between two good blocks.

use billing::{Cycles, Ids, Ledger, Record, Search, Tally};
use std::path::PathBuf;
use std::sync::LazyLock;

const HEADER: usize = 20;

/// A segment's name, and one block with one record, as the real writer made them.
static GOOD: LazyLock<[(PathBuf, Vec<u8>); 2]> = LazyLock::new(|| {
    ["before", "after"].map(|function| {
        let dir = tempfile::tempdir().unwrap();
        let ledger = Ledger::open(&dir).unwrap();
        let mut writer = ledger.writer();
        let id = Ids::new().next(1);
        writer.push(&Record { id, time: 1, tenant: "good", function, guest_cycles: Cycles(7), ..Record::default() });
        writer.flush().unwrap();
        let name = PathBuf::from(format!("{}.ledger", ledger.segments()[0]));
        let mut block = std::fs::read(dir.path().join(&name)).unwrap();
        block.truncate(HEADER + u32::from_le_bytes(block[8..12].try_into().unwrap()) as usize);
        (name, block)
    })
});

/// Gives `payload` a header that checks out, which a fuzzer would never find by itself.
fn sealed(payload: &[u8]) -> Vec<u8> {
    let checked = [&(payload.len() as u32).to_le_bytes(), &GOOD[0].1[12..HEADER], payload].concat();
    [&GOOD[0].1[..4], &crc32fast::hash(&checked).to_le_bytes(), &checked].concat()
}

/// The first byte says whether the rest is damage, a checksummed payload, or the segment's index.
pub fn check(input: &[u8]) {
    let Some((mode, rest)) = input.split_first() else { return };
    let [(name, before), (_, after)] = &*GOOD;
    let dir = tempfile::tempdir().unwrap();
    let middle = match mode % 3 {
        0 => rest.to_vec(),
        1 => sealed(rest),
        _ => {
            std::fs::write(dir.path().join(name).with_extension("index"), rest).unwrap();
            Vec::new()
        }
    };
    std::fs::write(dir.path().join(name), [before.as_slice(), &middle, after].concat()).unwrap();

    let ledger = Ledger::open(&dir).unwrap();
    let found = ledger.search(&Search { limit: usize::MAX, ..Search::default() }).unwrap();
    for function in ["before", "after"] {
        assert!(found.iter().any(|call| call.function == function && call.cycles == 7), "a good record was lost");
    }
    let mut tally = Tally::default();
    ledger.tally(&mut tally).unwrap();
    assert!(tally.windows_of("good").next().is_some());
}
