//! What the `wide-*` functions are asked to do, and the right answers, which are worked out here.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::GzDecoder;
use harness::Reply;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde::Serialize;
use serde_json::{Value, json};

use super::picture::Picture;
use crate::load::Caller;

const CUSTOMERS: [&str; 5] = ["Rossi & Figli", "Café Zoë", "<Anonymous>", "麺屋さくら", "Okafor Provisions"];
const PRODUCTS: [&str; 5] = ["linguine", "orecchiette", "farfalle", "bucatini", "ziti"];

pub struct Job {
    pub name: String,
    pub target: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    answer: Answer,
}

/// Each leaves a library free to choose what doesn't matter, such as spaces in JSON.
enum Answer {
    Text(String),
    Json(Value),
    BodyInGzip,
    Png(Picture),
}

#[derive(Serialize)]
struct Order {
    id: usize,
    customer: &'static str,
    paid: bool,
    lines: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    product: &'static str,
    quantity: u64,
    cents: u64,
}

impl Job {
    fn new(what: &str, target: &'static str, content_type: &'static str, body: Vec<u8>, answer: Answer) -> Job {
        let size = match body.len() {
            bytes @ ..1_000_000 => format!("{} KB", bytes / 1000),
            bytes => format!("{} MB", bytes / 1_000_000),
        };
        Job { name: format!("{what} of {size}"), target, content_type, body, answer }
    }

    /// Renders orders as HTML.
    pub fn template() -> Job {
        let (orders, body) = orders(10_000);
        let mut page = format!("<h1>{} orders</h1>", orders.len());
        for Order { id, customer, paid, lines } in orders {
            let customer = customer.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
            page += &format!("\n<h2>{id}: {customer}{}</h2>\n<ul>", if paid { "" } else { " (unpaid)" });
            page.extend(lines.iter().map(|line| format!("<li>{} of {}</li>", line.quantity, line.product)));
            page += "</ul>";
        }
        Job::new("a template", "/template", "application/json", body, Answer::Text(page))
    }

    /// Totals the unpaid ones among about `bytes` of orders.
    pub fn json(bytes: usize) -> Job {
        let (orders, body) = orders(bytes);
        let bills = orders.iter().filter(|order| !order.paid).map(|order| {
            let cents: u64 = order.lines.iter().map(|line| line.quantity * line.cents).sum();
            json!({ "id": order.id, "customer": order.customer, "cents": cents })
        });
        Job::new("JSON", "/json", "application/json", body, Answer::Json(bills.collect()))
    }

    /// Counts the kinds of request in an access log.
    pub fn regex() -> Job {
        let (log, counts) = access_log(20_000);
        Job::new("a regex search", "/regex", "text/plain", log.into(), Answer::Json(json!(counts)))
    }

    pub fn gzip() -> Job {
        Job::new("gzip", "/gzip", "text/plain", access_log(50_000).0.into(), Answer::BodyInGzip)
    }

    /// Halves a picture's width and height.
    pub fn image() -> Job {
        let picture = Picture::grainy(256);
        Job::new("shrinking a PNG", "/image", "image/png", picture.to_png(), Answer::Png(picture.halved()))
    }

    pub fn send(&self, caller: &mut Caller, function: &str) -> Reply {
        caller.post_to(function, self.target, self.content_type, &self.body)
    }

    #[track_caller]
    pub fn check(&self, reply: &Reply) {
        assert!(reply.status == 200 && self.is_answered_by(&reply.body), "a wrong answer to {}: {reply:?}", self.name);
    }

    fn is_answered_by(&self, body: &[u8]) -> bool {
        match &self.answer {
            Answer::Text(text) => body.trim_ascii_end() == text.as_bytes(),
            Answer::Json(value) => serde_json::from_slice::<Value>(body).is_ok_and(|answer| answer == *value),
            Answer::BodyInGzip => {
                let mut plain = Vec::new();
                GzDecoder::new(body).read_to_end(&mut plain).is_ok()
                    && plain == self.body
                    && body.len() < plain.len() / 2
            }
            Answer::Png(picture) => picture.is_in(body),
        }
    }
}

/// As many orders as it takes to make `bytes` of JSON, and that JSON.
fn orders(bytes: usize) -> (Vec<Order>, Vec<u8>) {
    let random = &mut StdRng::seed_from_u64(1);
    let (mut orders, mut texts, mut length) = (Vec::new(), Vec::new(), 0);
    while length < bytes {
        let (id, customer, count) = (orders.len(), CUSTOMERS.choose(random).unwrap(), random.random_range(1..5));
        let line = |_| Line {
            product: PRODUCTS.choose(random).unwrap(),
            quantity: random.random_range(1..20),
            cents: random.random_range(50..2000),
        };
        let order = Order { id, customer, paid: id % 3 == 1, lines: (0..count).map(line).collect() };
        let text = serde_json::to_string(&order).unwrap();
        length += text.len() + 1;
        orders.push(order);
        texts.push(text);
    }
    (orders, format!("[{}]", texts.join(",")).into())
}

/// About `bytes` of log, and how many of its requests there are of each kind. The pattern leaves `HEAD` out.
fn access_log(bytes: usize) -> (String, BTreeMap<String, u64>) {
    let random = &mut StdRng::seed_from_u64(2);
    let (mut log, mut counts) = (String::new(), BTreeMap::new());
    while log.len() < bytes {
        let [method, shelf, status] = [&["GET", "GET", "POST", "HEAD"][..], &PRODUCTS, &["200", "200", "404", "503"]]
            .map(|choices| *choices.choose(random).unwrap());
        let [host, item, size] = [255, 10_000, 100_000].map(|limit| random.random_range(1..limit));
        log += &format!("192.0.2.{host} - - \"{method} /{shelf}/{item} HTTP/1.1\" {status} {size} \"curl/8.5.0\"\n");
        if method != "HEAD" {
            *counts.entry(format!("{method} {shelf} {status}")).or_default() += 1;
        }
    }
    (log, counts)
}

#[test]
fn no_job_is_answered_by_an_echo_or_by_nothing() {
    for job in [Job::template(), Job::json(1000), Job::regex(), Job::gzip(), Job::image()] {
        assert!(!job.is_answered_by(&job.body) && !job.is_answered_by(b""), "{}", job.name);
    }
}
