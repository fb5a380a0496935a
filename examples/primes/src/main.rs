//! Counts the primes below a number, which can take far longer than the function's CPU limit.
//!
//! The code knows nothing of that. The platform pauses the call at the limit, and a retry with the same key carries on:
//! `curl --retry 100 -H 'idempotency-key: first' URL/3000000`.

use wstd::http::{Body, Request, Response, Result};

#[wstd::http_server]
async fn main(request: Request<Body>) -> Result<Response<Body>> {
    let Ok(limit) = request.uri().path().trim_matches('/').parse::<u32>() else {
        return Ok(Response::builder().status(400).body("GET /N counts the primes below N\n".into())?);
    };
    let count = (2..limit).filter(|n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count();
    Ok(Response::new(format!("{count}\n").into()))
}
