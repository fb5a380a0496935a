//! Giving free memory back to the kernel.
//!
//! The allocator keeps empty pages for each thread, and lets go of them only as that thread allocates. So a server that
//! went quiet would hold several megabytes for every thread that had ever been busy.

use std::time::Duration;

use control::Server;

const PERIOD: Duration = Duration::from_secs(1);

pub fn keep_giving_back(server: &Server) {
    for runtime in server.gateway_runtimes() {
        // Only hands the pages to the other threads, so that no call waits for the kernel.
        runtime.spawn(repeat(|| mimalloc::collect(false)));
    }
    tokio::spawn(repeat(|| {
        mimalloc::collect(false);
        // The thread that has been idle for longest gets this, so each has its turn.
        tokio::task::spawn_blocking(|| mimalloc::collect(true));
    }));
}

async fn repeat(action: fn()) {
    loop {
        tokio::time::sleep(PERIOD).await;
        action();
    }
}
