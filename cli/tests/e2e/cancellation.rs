//! Cancelling a call is safe at any instruction, in guest or host code.

use harness::{Connection, Guest, Server, in_parallel};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

/// In microseconds. Under the smallest, the timer lands in the host's setting up of a call.
const CPU_LIMITS: [u64; 8] = [100, 130, 170, 220, 300, 400, 600, 1000];
const CANCELLATIONS_FOR_EACH_LIMIT: usize = 640;

#[test]
fn after_5000_cancellations_at_random_instants_a_wasi_0_2_guest_is_always_fresh() {
    cancel_at_random(Guest::P2);
}

#[test]
fn after_5000_cancellations_at_random_instants_a_wasi_0_3_guest_is_always_fresh() {
    cancel_at_random(Guest::P3);
}

fn cancel_at_random(guest: Guest) {
    let server = Server::builder().guest(guest).start();
    // The first answer of a new instance: its count of calls, a hash of all its memory, and a new resource's handle.
    let fresh = server.get(guest.name(), "/state").ok();
    in_parallel(CPU_LIMITS.len(), |index| {
        let limit = CPU_LIMITS[index];
        let mut random = StdRng::seed_from_u64(limit);
        let function = format!("limit-{limit}");
        server.deploy(guest, &function, &["--resumable", "--cpu", &format!("{limit}us")]);
        let mut caller = Caller { server: &server, function: &function, connection: server.connect() };

        let mut cancellations = 0;
        while cancellations < CANCELLATIONS_FOR_EACH_LIMIT {
            // Some calls are short enough to be stopped while they finish, or not at all.
            let steps = 1u64 << random.random_range(0..16);
            let churn =
                format!("/churn?seed={}&steps={}", random.random::<u64>(), steps + random.random_range(..steps));
            if caller.is_cancelled(&churn) {
                cancellations += 1;
                assert_eq!(caller.state(cancellations), fresh, "after {churn} was stopped at {limit} µs");
            }
        }
    });
    assert_eq!(server.metrics().values("linguine_noodle_crashes_total", &[]), [0.0]);
    let calls = |outcome| server.metrics().sum("linguine_invocations_total", &[("outcome", outcome)]);
    assert!(calls("cpu-limit") >= (CPU_LIMITS.len() * CANCELLATIONS_FOR_EACH_LIMIT) as f64);
    assert_eq!(calls("crashed") + calls("trap"), 0.0);
    // Had cancelling cost noodles, the later answers would have come from new ones and shown nothing.
    let started = server.metrics().sum("linguine_cold_starts_total", &[]);
    assert!((1.0..500.0).contains(&started), "{started} noodles were started");
}

struct Caller<'a> {
    server: &'a Server,
    function: &'a str,
    connection: Connection,
}

impl Caller<'_> {
    /// Without an idempotency key, a call is cancelled at its limit.
    fn is_cancelled(&mut self, target: &str) -> bool {
        let head = self.connection.request(self.function, &format!("GET {target}"), &[]).try_head();
        match head.map(|head| self.connection.body(head)) {
            Some(response) if response.whole && response.reply.status == 200 => return false,
            Some(response) if response.whole => response.reply.assert_outcome(504, "cpu-limit"),
            _ => self.connection = self.server.connect(),
        }
        true
    }

    /// With one, it is paused and resumed, so it finishes however small the limit and however slow the machine.
    fn state(&mut self, key: usize) -> String {
        let key = format!("idempotency-key: {key}");
        let mut replies =
            (0..1000).map(|_| self.connection.request(self.function, "GET /state", &[&key]).response().reply);
        replies.find(|reply| reply.outcome() != Some("paused")).expect("the call makes no progress").ok()
    }
}
