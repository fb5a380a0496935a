//! Running the sandboxed compiler, the only source of native code.

use anyhow::Context;
use protocol::process::{COMPILER, REFUSED};
use std::fs::File;
use std::process::Stdio;
use std::time::Duration;
use tokio::io::AsyncReadExt;

/// A compiler gives way to calls, so on a busy server it may take this many times its CPU time.
const WALL_FACTOR: u32 = 5;
/// The most of a compiler's complaint that is passed on.
const CAUSE_BYTES: u64 = 4096;

/// What one compilation may use.
#[derive(Clone, Copy, Debug)]
pub struct CompileLimits {
    /// CPU time.
    pub time: Duration,
    pub memory: u64,
}

/// Why a component can't go live.
#[derive(Debug, thiserror::Error)]
pub enum DeployError {
    /// The component is at fault, and this says how.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Failed(#[from] anyhow::Error),
}

/// Compiles `component` into `artifact`. Dropping the future ends the compiler.
pub async fn compile(component: File, artifact: File, limits: CompileLimits) -> Result<(), DeployError> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(8);
    let mut compiler = tokio::process::Command::from(crate::workers::own_binary(COMPILER))
        .arg(std::process::id().to_string())
        .args([limits.time.as_secs_f64().ceil() as u64, limits.memory].map(|limit| limit.to_string()))
        .env("RAYON_NUM_THREADS", threads.to_string())
        // The allocator would reserve a gigabyte before the memory limit is set, and so outside it.
        .env("MIMALLOC_ARENA_RESERVE", "32MiB")
        // Huge pages save it time, and it is gone before it can hoard them.
        .env("MIMALLOC_ALLOW_THP", "2")
        .stdin(component)
        .stdout(artifact)
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("can't start the compiler")?;
    let mut cause = Vec::new();
    let mut complaint = compiler.stderr.take().context("the compiler has no standard error")?;
    let ended = tokio::time::timeout(limits.time.saturating_mul(WALL_FACTOR), async {
        (&mut complaint).take(CAUSE_BYTES).read_to_end(&mut cause).await?;
        tokio::io::copy(&mut complaint, &mut tokio::io::sink()).await?;
        compiler.wait().await
    });
    let status = ended.await.ok().transpose().context("can't wait for the compiler")?;
    let cause = String::from_utf8_lossy(&cause);
    match status.and_then(|status| status.code()) {
        Some(0) => Ok(()),
        Some(REFUSED) => Err(DeployError::Refused(cause.trim_end().into())),
        Some(_) => Err(anyhow::anyhow!("the compiler failed: {}", cause.trim_end()).into()),
        None => Err(DeployError::Refused(format!(
            "the compiler was stopped before it finished. It may use {:?} of CPU and {} MiB of memory",
            limits.time,
            limits.memory >> 20
        ))),
    }
}
