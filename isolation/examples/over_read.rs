//! A parser believes a length that its client sends. In a thread it leaks the server's key; in a noodle there is no key
//! to leak.

use linguine_isolation::noodle::{Keep, Nursery, Policy};
use linguine_isolation::{Mapping, PAGE};
use std::io;

const KEY: &[u8] = b"the server's private key";

/// A ping is a 16-bit length and that many bytes, which are echoed. The bug: nothing checks the length.
fn echo(ping: usize, reply: &mut [u8; 2 * PAGE]) -> &[u8] {
    // SAFETY: none at all, which is the point.
    unsafe {
        let claimed = usize::from((ping as *const u16).read()).min(reply.len());
        reply.as_mut_ptr().copy_from((ping + 2) as *const u8, claimed);
        &reply[..claimed]
    }
}

fn describe(reply: &[u8]) -> String {
    match reply {
        [] => "no reply".to_owned(),
        _ if reply.windows(KEY.len()).any(|bytes| bytes == KEY) => format!("{} bytes, WITH THE KEY", reply.len()),
        _ => format!("{:?}", String::from_utf8_lossy(reply)),
    }
}

/// What an honest client, and then a lying one, gets from a thread and from a noodle.
fn replies() -> io::Result<Vec<[String; 2]>> {
    // The request buffer lies just below the key, as it might on any heap.
    let memory = Mapping::private(2 * PAGE)?;
    let (ping, key) = (memory.range().start, memory.range().start + PAGE);
    // SAFETY: the second page is ours, and large enough.
    unsafe { (key as *mut u8).copy_from(KEY.as_ptr(), KEY.len()) };

    let mut replies = Vec::new();
    for claimed in [5u16, 5000] {
        let [low, high] = claimed.to_le_bytes();
        // SAFETY: the first page is ours, and nothing is reading it.
        unsafe { (ping as *mut [u8; 7]).write([low, high, b'h', b'e', b'l', b'l', b'o']) };

        let thread = std::thread::spawn(move || describe(echo(ping, &mut [0; 2 * PAGE])));
        let in_thread = thread.join().expect("the parser doesn't panic");

        // SAFETY: the task means to use only its stack and the request's page.
        let mut nursery = unsafe { Nursery::new(&Policy::new(Keep::NoPrivateWritable).include(ping..key)) }?;
        let noodle = nursery.start(|link| {
            let mut ping = [0; 8];
            link.receive(&mut ping)?;
            link.send(echo(usize::from_ne_bytes(ping), &mut [0; 2 * PAGE]))
        })?;
        noodle.link().send(&ping.to_ne_bytes())?;
        let reply = describe(noodle.link().receive(&mut [0; 2 * PAGE])?);
        replies.push([in_thread, format!("{reply} ({})", noodle.join()?)]);
    }
    Ok(replies)
}

fn main() -> io::Result<()> {
    for (client, [in_thread, in_noodle]) in ["honest", "lying"].into_iter().zip(replies()?) {
        println!("{client} client, in a thread: {in_thread}\n{client} client, in a noodle: {in_noodle}");
    }
    Ok(())
}

#[test]
fn only_the_thread_leaks_the_key() {
    let [honest, lying] = <[_; 2]>::try_from(replies().unwrap()).unwrap();
    assert!(honest.iter().all(|reply| reply.starts_with("\"hello\"")), "{honest:?}");
    assert!(lying[0].ends_with("WITH THE KEY") && lying[1].starts_with("no reply (signal: 11"), "{lying:?}");
}
