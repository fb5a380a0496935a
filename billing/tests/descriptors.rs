//! A ledger in a process that is out of descriptors. This test lowers the limit, and so has a process to itself.

use linguine_billing::{Ledger, Record, Tally};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[test]
fn without_a_free_descriptor_records_are_still_taken_and_their_segments_are_sealed_later() {
    const BATCHES: i64 = 120;
    let folder = tempfile::tempdir().unwrap();
    let ledger = Ledger::open(&folder).unwrap();
    let (mut writer, mut leaving) = (ledger.writer(), ledger.writer());
    let name = "f".repeat(100);
    let record = Record { tenant: "acme", function: &name, ..Record::default() };
    let usual = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: Some(0), ..usual }).unwrap();

    leaving.push(&record);
    drop(leaving);
    // Well past the length of a segment.
    for _ in 0..BATCHES {
        (0..1000).for_each(|_| writer.push(&record));
        writer.flush().unwrap();
    }
    ledger.sync().unwrap();
    assert!(ledger.has_room());

    setrlimit(Resource::Nofile, usual).unwrap();
    let is_index = |file: std::fs::DirEntry| file.path().extension().unwrap() == "index";
    ledger.sync().unwrap();
    assert!(folder.path().read_dir().unwrap().flatten().any(is_index));
    let mut tally = Tally::default();
    ledger.tally(&mut tally).unwrap();
    assert_eq!(tally.windows().map(|window| window.usage.invocations).sum::<i64>(), BATCHES * 1000 + 1);
}
