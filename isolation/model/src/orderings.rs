//! What must hold however the two sides interleave.

use crate::bell::Bell;
use crate::ring::{CURSOR_BYTES, Consumer, Layout, Producer};
use crate::{AtomicU32, Shared};
use loom::thread::{spawn, yield_now};
use std::sync::Arc;

/// A frame is a word of length and a word of data.
const FRAME: usize = 16;

fn ring(frames: usize) -> (Producer, Consumer) {
    let layout = Layout { cursors: 0, buffer: CURSOR_BYTES, capacity: frames * FRAME };
    let memory = Arc::new(Shared::new(CURSOR_BYTES + layout.capacity));
    (Producer::new(memory.clone(), layout), Consumer::new(memory, layout))
}

fn send(producer: &mut Producer, value: u8) {
    while !producer.push(&[&[value; 8]]).unwrap() {
        yield_now();
    }
    producer.publish();
}

#[test]
fn frames_arrive_whole_and_in_order_while_their_room_is_reused() {
    for take in [Consumer::pop, Consumer::claim] {
        loom::model(move || {
            let (mut producer, mut consumer) = ring(1);
            let sender = spawn(move || (1..=2).for_each(|value| send(&mut producer, value)));
            for value in 1..=2 {
                let frame = loop {
                    match take(&mut consumer).unwrap() {
                        Some(frame) => break frame,
                        None => yield_now(),
                    }
                };
                assert_eq!(frame, [value; 8]);
            }
            sender.join().unwrap();
        });
    }
}

#[test]
fn a_frame_is_claimed_or_recalled_but_never_both_or_neither() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(1);
        let claimer = spawn(move || (consumer.claim().unwrap(), consumer));
        send(&mut producer, 1);
        let was_claimed = producer.recall().unwrap() == FRAME as u64;
        // This overwrites the first frame, which the claimer may be copying.
        send(&mut producer, 2);
        let (first, mut consumer) = claimer.join().unwrap();
        let rest = std::iter::from_fn(|| consumer.claim().unwrap());
        let claimed: Vec<Vec<u8>> = first.into_iter().chain(rest).collect();
        assert_eq!(claimed, if was_claimed { vec![[1; 8], [2; 8]] } else { vec![[2; 8]] });
    });
}

#[test]
fn a_frame_recalled_before_it_is_published_is_never_seen() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(1);
        let claimer = spawn(move || consumer.claim());
        assert!(producer.push(&[&[1; 8]]).unwrap());
        assert_eq!(producer.recall(), Ok(0));
        assert_eq!(claimer.join().unwrap(), Ok(None));
    });
}

#[test]
fn a_sleeper_is_always_woken_for_a_published_frame() {
    loom::model(|| {
        let (mut producer, mut consumer) = ring(1);
        let word = Arc::new(AtomicU32::new(0));
        let rung = word.clone();
        let sender = spawn(move || {
            send(&mut producer, 1);
            Bell(&rung).ring();
        });
        Bell(&word).sleep(None, || consumer.is_ready());
        sender.join().unwrap();
        assert_eq!(consumer.pop().unwrap().unwrap(), [1; 8]);
    });
}
