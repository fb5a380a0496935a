//! What the test guests do, written once for WASI 0.2 and 0.3: a route for each behaviour that a host must get
//! right, misbehaviour included. The `p2` and `p3` crates supply the [`Call`] that it runs on.
#![allow(async_fn_in_trait)]

mod bodies;
mod compute;
mod fetch;
mod memory;
mod query;

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Instant, SystemTime};

pub use query::Query;

pub type Headers = Vec<(String, Vec<u8>)>;
/// The host's error, as text.
pub type Fallible<T = ()> = Result<T, String>;

/// A request's head, as the guest sees it or as it asks for it to be sent.
pub struct Head {
    pub method: String,
    pub scheme: String,
    pub authority: String,
    pub target: String,
    pub headers: Headers,
}

/// A body that is being read.
pub trait Source {
    /// The next bytes, or `None` at the end.
    async fn read(&mut self) -> Fallible<Option<Vec<u8>>>;
    async fn trailers(self) -> Fallible<Option<Headers>>;
}

/// A body that is being written. Dropping it leaves the body unfinished.
pub trait Sink {
    /// Writes and flushes all of `bytes`.
    async fn write(&mut self, bytes: &[u8]) -> Fallible;
    async fn finish(self, trailers: Option<Headers>) -> Fallible;
}

/// One invocation, and the host interfaces whose shape differs between WASI versions.
pub trait Call {
    type Source: Source;
    type Sink: Sink;
    /// An outbound request that awaits its response.
    type Pending;

    fn target(&self) -> String;
    fn head(&self) -> Head;
    fn body(&mut self) -> Self::Source;
    fn respond(&mut self, status: u16, headers: &Headers) -> Self::Sink;

    /// Starts an outbound request, with every timeout set to `timeout` nanoseconds.
    fn send(head: &Head, timeout: Option<u64>) -> Fallible<(Self::Sink, Self::Pending)>;
    async fn receive(pending: Self::Pending) -> Fallible<(u16, Headers, Self::Source)>;
    async fn sleep(nanoseconds: u64);
    /// One draw from each of `random`, `insecure` and `insecure-seed`.
    fn random() -> [u64; 3];
    fn random_bytes(count: u64) -> Vec<u8>;
    /// Makes a `fields` resource that is never dropped, and returns its handle.
    fn leak_fields(headers: &Headers) -> u32;
}

static CALLS: AtomicU32 = AtomicU32::new(0);

/// Answers one request. Numbers in a query default to 0.
pub async fn serve<C: Call>(mut call: C) {
    let calls = CALLS.fetch_add(1, Ordering::Relaxed) + 1;
    let target = call.target();
    let (route, query) = Query::split(&target);
    let call = &mut call;
    let answer = match route {
        "" => {
            log_cron(&call.head());
            "hello".into()
        }
        // Takes any path below it.
        "inspect" => return reply(call, 200, &inspect(&call.head())).await,
        // Each parameter becomes a header of the response.
        "headers" => return bodies::whole(call, 200, &query.pairs, b"").await,
        "status" => return reply(call, query.number("code") as u16, b"body\n").await,

        "echo" => return bodies::echo(call).await,
        "length" => bodies::length(call).await,
        "bytes" => return bodies::bytes(call, query.number("n")).await,
        "drip" => return bodies::drip(call, query.number("n"), query.number("ms")).await,
        "request-trailers" => return bodies::request_trailers(call).await,
        "response-trailers" => return bodies::response_trailers(call).await,
        "declare" => return bodies::declare(call, query.number("length"), query.number("send")).await,
        "unfinished" => return drop(bodies::begin(call).await),
        "trap-in-body" => {
            let _body = bodies::begin(call).await;
            core::arch::wasm32::unreachable()
        }
        "begin-forever" => {
            let _body = bodies::begin(call).await;
            compute::spin(u64::MAX).to_string()
        }
        // Answers, and only then sleeps, computes and logs.
        "after" => {
            reply(call, 200, b"answered\n").await;
            C::sleep(query.millis("ms")).await;
            return println!("after the response: {:016x}", compute::spin(query.number("iters")));
        }

        "no-response" => return,
        "trap" => core::arch::wasm32::unreachable(),
        "panic" => panic!("the guest's own secret reason"),
        "exit" => std::process::exit(1),
        "recurse" => compute::recurse(0).to_string(),
        "forever" => compute::spin(u64::MAX).to_string(),
        "host-calls" => loop {
            std::hint::black_box(Instant::now());
        },
        "spin" => format!("{:016x}", compute::spin(query.number("iters"))),
        // Logs `started`, so that a test can wait for that, then sleeps, then computes.
        "work" => {
            println!("started");
            C::sleep(query.millis("ms")).await;
            format!("{:016x}", compute::spin(query.number("iters")))
        }
        // The same, quietly, with its query in its body.
        "as-told" => {
            let told = call.body().read().await.unwrap().unwrap();
            let (_, query) = Query::split(&format!("?{}", String::from_utf8_lossy(&told)));
            if query.number("ms") > 0 {
                C::sleep(query.millis("ms")).await;
            }
            format!("{:016x}", compute::spin(query.number("iters")))
        }
        "sleep" => {
            C::sleep(query.millis("ms")).await;
            "slept".into()
        }
        "churn" => return compute::churn(call, query.number("seed"), query.number("steps")).await,
        "flood" => return compute::flood(call, &query.text("of")).await,

        "count" => calls.to_string(),
        // Everything that an earlier call could have left behind.
        "state" => format!("{calls} {} {:016x} {}", memory::pages(), memory::digest(), C::leak_fields(&Vec::new())),
        "pages" => memory::pages().to_string(),
        "grow" => match memory::grow_and_touch(query.number("mib")) {
            Some(()) => "grown".into(),
            None => return reply(call, 507, b"refused\n").await,
        },
        "hog" => memory::hog(),
        "scribble" => if memory::scribble(query.number("mib")) { "clean" } else { "dirty" }.into(),
        "past-the-end" => memory::read_past_the_end().to_string(),
        "fill" => memory::fill_forever(query.number("mib")),
        "copy" => memory::copy_forever(query.number("mib")),

        "random" => {
            let [secure, insecure, seed] = C::random();
            let hashed = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
            format!("{secure:016x} {insecure:016x} {seed:016x} {hashed:016x}")
        }
        "now" => SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos().to_string(),
        "env" => match std::env::var(query.text("name")) {
            Ok(value) => value,
            Err(_) => return reply(call, 404, b"unset\n").await,
        },
        "environment" => std::env::vars().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("\n"),
        "log" => log(&query),
        "file" => outcome(std::fs::metadata(query.text("path"))),
        "connect" => outcome(std::net::TcpStream::connect(("127.0.0.1", query.number("port") as u16))),
        "listen" => outcome(std::net::TcpListener::bind(("127.0.0.1", 0))),

        "fetch" => return fetch::relay(call, &query).await,
        "fetch-all" => fetch::all::<C>(&query).await,
        _ => return reply(call, 404, b"no such route\n").await,
    };
    reply(call, 200, format!("{answer}\n").as_bytes()).await
}

async fn reply(call: &mut impl Call, status: u16, text: &[u8]) {
    bodies::whole(call, status, &header("content-type", "text/plain"), text).await
}

fn header(name: &str, value: &str) -> Headers {
    vec![(name.into(), value.into())]
}

/// A `NAME: VALUE` line for each header, with the value's bytes unchanged.
fn lines(headers: &Headers) -> Vec<u8> {
    headers.iter().flat_map(|(name, value)| [name.as_bytes(), b": ", value, b"\n"].concat()).collect()
}

/// `METHOD SCHEME AUTHORITY TARGET`, then the headers.
fn inspect(head: &Head) -> Vec<u8> {
    let first = format!("{} {} {} {}\n", head.method, head.scheme, head.authority, head.target);
    [first.into_bytes(), lines(&head.headers)].concat()
}

/// Writes `out` to stdout and `err` to stderr, each as a line, `times` times (once by default).
fn log(query: &Query) -> String {
    use std::io::Write;
    for _ in 0..query.number("times").max(1) {
        query.all("out").for_each(|line| _ = std::io::stdout().write_all(&[line, b"\n"].concat()));
        query.all("err").for_each(|line| _ = std::io::stderr().write_all(&[line, b"\n"].concat()));
    }
    "logged".into()
}

fn outcome<T>(result: std::io::Result<T>) -> String {
    result.map_or_else(|error| format!("refused: {error}"), |_| "allowed".into())
}

/// Describes a host's error.
pub fn describe(error: impl std::fmt::Debug) -> String {
    format!("{error:?}")
}

/// Defines conversions between text and the `Method` and `Scheme` in scope, which each WASI version declares anew.
#[macro_export]
macro_rules! text_conversions {
    () => {
        fn method_name(method: Method) -> String {
            match method {
                Method::Other(name) => name,
                known => $crate::describe(known).trim_start_matches("Method::").to_uppercase(),
            }
        }

        fn method_named(name: &str) -> Method {
            let known = [Method::Get, Method::Head, Method::Post, Method::Put, Method::Delete, Method::Patch];
            known.into_iter().find(|method| method_name(method.clone()) == name).unwrap_or(Method::Other(name.into()))
        }

        fn scheme_name(scheme: Scheme) -> String {
            match scheme {
                Scheme::Http => "http".into(),
                Scheme::Https => "https".into(),
                Scheme::Other(name) => name,
            }
        }

        fn scheme_named(name: &str) -> Scheme {
            match name {
                "http" => Scheme::Http,
                "https" => Scheme::Https,
                other => Scheme::Other(other.into()),
            }
        }
    };
}

/// Logs a call that cron made.
fn log_cron(head: &Head) {
    let header =
        |name| head.headers.iter().find(|(key, _)| key == name).map(|(_, value)| String::from_utf8_lossy(value));
    if let (Some(expression), Some(time)) = (header("linguine-cron"), header("linguine-cron-time")) {
        println!("{} for {expression} due at {time}", head.method);
    }
}
