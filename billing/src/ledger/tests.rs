use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{Cycles, Ids, Outcome, Record, Usage};

const MINUTE: u64 = 60_000_000_000;

fn record(time: u64, function: &str) -> Record<'_> {
    let id = Ids::new().next(time);
    Record { id, time, tenant: "acme", function, status: 200, guest_cycles: Cycles(1000), ..Record::default() }
}

fn write(writer: &mut Writer, record: &Record<'_>) {
    writer.push(record);
    writer.flush().unwrap();
}

fn everything(ledger: &Ledger) -> Vec<Invocation> {
    ledger.search(&Search { limit: usize::MAX, ..Search::default() }).unwrap()
}

fn times(found: &[Invocation]) -> Vec<u64> {
    found.iter().map(|invocation| invocation.id.time()).collect()
}

fn tally(ledger: &Ledger) -> Tally {
    let mut tally = Tally::default();
    ledger.tally(&mut tally).unwrap();
    tally
}

fn total(tally: &Tally) -> Usage {
    let mut total = Usage::default();
    tally.windows().for_each(|window| total += window.usage);
    total
}

fn cursors(tally: &Tally) -> Cursors {
    tally.advances().map(|advance| (advance.segment, advance.to)).collect()
}

/// The bytes of a segment of three one-record blocks, and where each block ends.
fn three_blocks() -> (Vec<u8>, Vec<usize>) {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    let mut writer = ledger.writer();
    let segment = ledger.shared.segments().remove(0);
    let mut ends = Vec::new();
    for time in 1..=3 {
        write(&mut writer, &record(time, "hello"));
        ends.push(segment.length() as usize);
    }
    (std::fs::read(&segment.path).unwrap()[..ends[2]].to_vec(), ends)
}

/// Opens a ledger whose server died while it had `bytes` in its open segment.
fn after_crash(bytes: &[u8]) -> (TempDir, Ledger) {
    let dir = tempdir().unwrap();
    std::fs::write(Segment::new(dir.path(), Ids::new().next(1)).path, [bytes, &[0; 512]].concat()).unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    (dir, ledger)
}

#[test]
fn a_write_torn_at_any_byte_is_dropped_and_is_not_damage() {
    let (bytes, ends) = three_blocks();
    for cut in ends[1]..ends[2] {
        let torn = [&bytes[..cut], &[0; 512]].concat();
        assert_eq!(block::find_end(&torn).0, ends[1], "cut at {cut}");
    }
    let (_dir, ledger) = after_crash(&bytes[..ends[2] - 5]);
    write(&mut ledger.writer(), &record(4, "hello"));
    assert_eq!(times(&everything(&ledger)), [4, 2, 1]);
    assert_eq!(ledger.damage(), []);
}

#[test]
fn a_damaged_block_is_reported_and_its_neighbours_are_kept() {
    let (bytes, ends) = three_blocks();
    for (at, lost, kept) in [
        (0, 0..ends[0], [3, 2]),
        (ends[0] + 9, ends[0]..ends[1], [3, 1]),
        (ends[1] + 13, ends[1]..ends[2], [2, 1]),
        (ends[2] - 1, ends[1]..ends[2], [2, 1]),
    ] {
        let mut damaged = bytes.clone();
        damaged[at] ^= 0x10;
        let (_dir, ledger) = after_crash(&damaged);
        let reported: Vec<_> =
            ledger.damage().into_iter().map(|it| it.bytes.start as usize..it.bytes.end as usize).collect();
        assert_eq!(reported, [lost], "byte {at}");
        assert_eq!(times(&everything(&ledger)), kept);
        assert_eq!(total(&tally(&ledger)).invocations, 2);
    }
}

#[test]
fn a_sealed_segment_that_is_cut_short_or_deleted_is_reported() {
    let (bytes, ends) = three_blocks();
    let (dir, ledger) = after_crash(&bytes);
    let segment = ledger.shared.segments().remove(0);
    drop(ledger);
    File::options().write(true).open(&segment.path).unwrap().set_len(ends[1] as u64).unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    ledger.verify(segment.id).unwrap();
    assert_eq!(ledger.damage(), [Damage { file: segment.path.clone(), bytes: ends[1] as u64..ends[2] as u64 }]);
    drop(ledger);
    std::fs::remove_file(&segment.path).unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    ledger.verify(segment.id).unwrap();
    assert_eq!(ledger.damage(), [Damage { file: segment.path.clone(), bytes: 0..ends[2] as u64 }]);
}

#[test]
fn a_damaged_index_loses_no_record() {
    for at in [5, 60] {
        let (dir, ledger) = after_crash(&three_blocks().0);
        let index = ledger.shared.segments()[0].index_path();
        drop(ledger);
        File::options().write(true).open(index).unwrap().write_all_at(b"??", at).unwrap();
        assert_eq!(times(&everything(&Ledger::open(&dir).unwrap())), [3, 2, 1]);
    }
}

#[test]
fn a_second_server_cannot_open_the_same_ledger() {
    let dir = tempdir().unwrap();
    let _first = Ledger::open(&dir).unwrap();
    assert!(Ledger::open(&dir).err().unwrap().to_string().contains("another server"));
}

#[test]
fn records_that_could_not_be_written_are_kept_until_there_is_room() {
    let parent = tempdir().unwrap();
    let (dir, away) = (parent.path().join("ledger"), parent.path().join("away"));
    let ledger = Ledger::open(&dir).unwrap();
    std::fs::rename(&dir, &away).unwrap();
    let mut writer = ledger.writer();
    assert!(!ledger.has_room());
    for time in [1, 2] {
        writer.push(&record(time, "hello"));
        assert!(writer.flush().is_err());
    }
    assert!(writer.flush().is_err(), "the records are still unwritten");
    std::fs::rename(&away, &dir).unwrap();
    while !ledger.has_room() {
        std::thread::sleep(Duration::from_millis(10));
    }
    writer.flush().unwrap();
    assert_eq!(times(&everything(&ledger)), [2, 1]);
    assert_eq!(total(&tally(&ledger)).invocations, 2);
}

#[test]
fn an_amendment_after_the_roll_up_adds_only_the_difference() {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    let early = record(5, "hello");
    write(&mut ledger.writer(), &early);
    let mut tally = tally(&ledger);
    tally.mark_stored();
    assert!(!ledger.is_ahead_of(&tally));
    ledger.writer().amend(&early, &Record { guest_cycles: Cycles(1500), outcome: Outcome::CpuLimit, ..early });
    assert!(ledger.is_ahead_of(&tally));
    ledger.tally(&mut tally).unwrap();
    let Usage { invocations, errors, guest_cycles, .. } = total(&tally);
    assert_eq!((invocations, errors, guest_cycles), (0, 1, 500));
}

#[test]
fn a_window_ends_with_its_minute_or_at_a_change_of_prices() {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    let change = MINUTE + 30;
    let mut writer = ledger.writer();
    for time in [change, MINUTE - 1, change - 1, MINUTE, 2 * MINUTE] {
        write(&mut writer, &record(time, "hello"));
    }
    let mut tally = Tally::new(Cursors::new(), [("acme", change), ("other", 7)]);
    ledger.tally(&mut tally).unwrap();
    let mut windows: Vec<_> = tally.windows().map(|it| (it.minute, it.priced_since, it.usage.invocations)).collect();
    windows.sort();
    assert_eq!(windows, [(0, 0, 1), (60, 0, 2), (60, change, 1), (120, change, 1)]);
}

#[test]
fn records_expire_by_age_and_by_size_but_never_before_they_are_rolled_up() {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    let now = unix_ns();
    for time in [now - 90 * MINUTE, now - 2 * MINUTE, now - MINUTE] {
        write(&mut ledger.writer(), &record(time, "hello"));
    }
    ledger.sync().unwrap();
    let (hour, rolled_up) = (Duration::from_secs(3600), cursors(&tally(&ledger)));
    assert_eq!(ledger.prune(Retention { age: Duration::ZERO, bytes: 0 }, &Cursors::new()).unwrap(), []);
    ledger.prune(Retention { age: hour, bytes: u64::MAX }, &rolled_up).unwrap();
    assert_eq!(times(&everything(&ledger)), [now - MINUTE, now - 2 * MINUTE]);
    ledger.prune(Retention { age: hour, bytes: 100 }, &rolled_up).unwrap();
    assert_eq!(times(&everything(&ledger)), [now - MINUTE]);
    assert_eq!(dir.path().read_dir().unwrap().count(), 2, "one segment and its index");
}

#[test]
fn a_search_for_a_rare_function_reads_only_where_it_was_called() {
    let dir = tempdir().unwrap();
    let ledger = Ledger::open(&dir).unwrap();
    let mut writer = ledger.writer();
    for time in 0..500_000 {
        writer.push(&record(time, if time % 100_000 == 50_000 { "rare" } else { "common" }));
        if time % 64 == 0 {
            writer.flush().unwrap();
        }
    }
    drop(writer);
    ledger.sync().unwrap();
    assert_eq!(total(&tally(&ledger)).invocations, 500_000);
    assert!(ledger.segments().len() > 2);
    // A search that read the start of any segment would report this.
    for segment in ledger.shared.segments() {
        File::options().write(true).open(&segment.path).unwrap().write_all_at(b"??", 0).unwrap();
    }
    let found = ledger.search(&Search { function: Some("rare".into()), limit: 100, ..Search::default() }).unwrap();
    assert_eq!(times(&found), [450_000, 350_000, 250_000, 150_000, 50_000]);
    let by_id = ledger.search(&Search { id: Some(found[3].id), limit: 1, ..Search::default() }).unwrap();
    assert_eq!(by_id, found[3..4]);
    assert_eq!(ledger.damage(), []);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

    /// Each step writes or amends one of a few calls through one of three writers, and may replace that writer.
    #[test]
    fn searches_and_totals_agree_with_a_plain_list(
        steps in prop::collection::vec((0..40u64, 0..3usize, 0..1u64 << 40, 0..20u8), 1..150),
        since in 0..40u64,
        limit in 1..10usize,
    ) {
        let dir = tempdir().unwrap();
        let ledger = Ledger::open(&dir).unwrap();
        let mut writers = [ledger.writer(), ledger.writer(), ledger.writer()];
        let mut model: BTreeMap<u64, Record<'_>> = BTreeMap::new();
        let (mut rolling, mut stored) = (Tally::default(), Usage::default());
        for (time, writer, cycles, chance) in steps {
            let first = record(time, ["a", "b", "c"][time as usize % 3]);
            let now = Record { guest_cycles: Cycles(cycles), memory_bytes: cycles / 99, ..*model.get(&time).unwrap_or(&first) };
            match model.insert(time, now) {
                Some(earlier) => writers[writer].amend(&earlier, &now),
                None => writers[writer].push(&now),
            }
            match chance {
                0 => writers[writer] = ledger.writer(),
                1..10 => writers[writer].flush().unwrap(),
                10 => {
                    ledger.tally(&mut rolling).unwrap();
                    stored += total(&rolling);
                    rolling.mark_stored();
                }
                _ => {}
            }
        }
        let [open, ..] = &mut writers;
        open.flush().unwrap();
        let [_open, second, third] = writers;
        drop((second, third));
        ledger.sync().unwrap();

        ledger.tally(&mut rolling).unwrap();
        stored += total(&rolling);
        let mut expected = Usage::default();
        model.values().for_each(|record| expected.count(record, ledger.frequency(), 1));
        prop_assert_eq!(stored, expected);

        let mut search = Search { function: Some("b".into()), since: Some(since), limit, ..Search::default() };
        let mut paged = Vec::new();
        while let page @ [.., last] = ledger.search(&search).unwrap().as_slice() {
            prop_assert!(page.len() <= limit);
            paged.extend(page.iter().map(|found| (found.id, found.cycles)));
            search.before = Some(last.id);
        }
        let wanted = model.values().rev().filter(|record| record.function == "b" && record.time >= since);
        prop_assert_eq!(paged, wanted.map(|record| (record.id, record.cycles().0)).collect::<Vec<_>>());
    }
}
