//! Builds a corpus of outside functions, and checks linguine's answers against the recorded ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use harness::{Reply, Server};
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Bench;

/// An entry of `cases.json`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    function: String,
    method: String,
    path: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    body: Option<String>,
    body_b64: Option<String>,
    status: u16,
    body_sha256: Option<String>,
    /// A value, or an array of a repeated header's values.
    #[serde(default)]
    response_headers: BTreeMap<String, Value>,
}

/// The folder of the corpus's components, if there is a corpus.
pub fn built(bench: &Bench) -> Option<&PathBuf> {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let corpus = bench.corpus.as_ref()?;
    let build = || {
        eprintln!("Building the corpus");
        let folder = harness::cache_folder("corpus");
        harness::run(Command::new("bash").arg(corpus.join("build")).arg(&folder)).ok();
        folder
    };
    Some(bench.corpus_built.as_ref().unwrap_or_else(|| BUILT.get_or_init(build)))
}

/// Sends every case many times, from several clients at once, each in an order of its own.
pub fn check(bench: &Bench) {
    let Some(corpus) = &bench.corpus else { return };
    let file = corpus.join("cases.json");
    let text = fs::read(&file).unwrap_or_else(|error| panic!("can't read {}: {error}", file.display()));
    let mut cases: Vec<Case> = serde_json::from_slice(&text).unwrap();
    cases.retain(|case| bench.wants(&case.function));
    let functions: BTreeSet<_> = cases.iter().map(|case| bench.component(&case.function)).collect();

    eprintln!("Checking the corpus");
    let server = Server::builder().args(functions).start();
    let (clients, rounds) = (8, bench.size(25, 3));
    let faults = harness::in_parallel(clients, |client| {
        let mut order: Vec<&Case> = cases.iter().cycle().take(rounds * cases.len()).collect();
        order.shuffle(&mut StdRng::seed_from_u64(client as u64));
        let fault =
            |case: &Case| Some(format!("{} {} {}: {}", case.function, case.method, case.path, case.fault(&server)?));
        order.into_iter().filter_map(fault).collect::<Vec<_>>()
    })
    .concat();
    let (sent, kinds) = (clients * rounds * cases.len(), BTreeSet::from_iter(&faults));
    assert!(faults.is_empty(), "{} of {sent} answers were wrong: {kinds:#?}", faults.len());
    eprintln!("All {} cases were right, {} times each", cases.len(), clients * rounds);
}

impl Case {
    /// What is wrong with the server's answer, if anything.
    fn fault(&self, server: &Server) -> Option<String> {
        let mut request = server.request(self.method.parse().unwrap(), &self.function, &self.path);
        request = self.headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let binary = self.body_b64.as_ref().map(|text| BASE64_STANDARD.decode(text).unwrap());
        if let Some(body) = binary.or(self.body.clone().map(Vec::from)) {
            request = request.body(body);
        }
        let reply = match Reply::try_to(request) {
            Ok(reply) => reply,
            Err(error) => return Some(format!("{:?}", error.without_url())),
        };
        if reply.status != self.status {
            return Some(format!("status {} {}", reply.status, reply.outcome().unwrap_or_default()));
        }
        if self.body_sha256.as_ref().is_some_and(|hash| *hash != hex::encode(Sha256::digest(&reply.body))) {
            return Some(format!("another body, of {} bytes", reply.body.len()));
        }
        self.response_headers.iter().find_map(|(name, expected)| {
            let values: Vec<Value> =
                reply.headers.get_all(name).iter().map(|value| value.to_str().ok().into()).collect();
            let expected = expected.as_array().map_or(std::slice::from_ref(expected), Vec::as_slice);
            (values != expected).then(|| format!("{name} is {values:?}"))
        })
    }
}
