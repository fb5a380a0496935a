//! A ring whose other side may write anything to the shared memory, at any point.

use isolation::Shared;
use isolation::ring::{CURSOR_BYTES, Consumer, Layout, Producer};
use std::collections::VecDeque;
use std::sync::Arc;

const LAYOUT: Layout = Layout { cursors: 0, buffer: CURSOR_BYTES, capacity: 128 };
const BYTES: usize = CURSOR_BYTES + LAYOUT.capacity;

/// The first byte picks popping or claiming, and each three after it are one step. Until a step scribbles on the
/// memory, the ring must be an exact queue. Afterwards it may say anything that stays within its bounds.
pub fn check(input: &[u8]) {
    let Some((mode, steps)) = input.split_first() else { return };
    let claims = mode % 2 == 1;
    let memory = Arc::new(Shared::create(BYTES).unwrap().0);
    let (mut producer, mut consumer) = (Producer::new(memory.clone(), LAYOUT), Consumer::new(memory.clone(), LAYOUT));
    let (mut queue, mut published, mut honest) = (VecDeque::new(), 0, true);
    for &[step, a, b] in steps.as_chunks().0 {
        match step % 6 {
            0 => {
                let frame: Vec<u8> = (0..a).map(|index| index ^ b).collect();
                let (first, second) = frame.split_at(usize::from(a.min(b)));
                let pushed = producer.push(&[first, second]);
                let must_fit = queue.is_empty() && frame.len() <= LAYOUT.max_frame();
                assert!(!honest || pushed == Ok(true) || (pushed == Ok(false) && !must_fit));
                queue.extend((pushed == Ok(true)).then_some(frame));
            }
            1 => {
                producer.publish();
                published = queue.len();
            }
            2 => {
                assert!(!honest || published == 0 || consumer.is_ready());
                let taken = if claims { consumer.claim() } else { consumer.pop() };
                let expected = if published > 0 { queue.pop_front() } else { None };
                published = published.saturating_sub(1);
                assert!(taken.iter().flatten().all(|frame| frame.len() <= LAYOUT.max_frame()));
                assert!(!honest || taken == Ok(expected));
            }
            3 if claims => {
                let recalled = producer.recall();
                assert!(recalled.map_or(!honest, |position| position <= producer.position()));
                (queue, published) = (VecDeque::new(), 0);
            }
            // A claiming consumer trusts its producer, so only a popping one faces lies.
            4 if !claims => {
                memory.write(usize::from(a), &[b]);
                honest = false;
            }
            _ => assert!(producer.consumed().map_or(!honest, |position| position <= producer.position())),
        }
    }
}
