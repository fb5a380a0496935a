//! The worker processes, and the noodles that they clone.
//!
//! A thread of its own talks to the workers, replaces one that dies, and keeps a few spare noodles cloned and
//! sandboxed, so that a cold start has only its function to load.

use anyhow::Context;
use foldhash::HashMap;
use futures::task::AtomicWaker;
use isolation::{Shared, socket};
use parking_lot::Mutex;
use protocol::Finding;
use protocol::channel::{self, GatewayEnd};
use protocol::process::{Notice, Order, WORKER};
use rustix::event::{EventfdFlags, eventfd};
use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use tokio::io::Interest;
use tokio::net::UnixDatagram;
use tokio::sync::{Notify, mpsc};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

const SPARES_PER_WORKER: usize = 3;
/// A spare is replaced only after this, so that cloning it doesn't compete with the cold start that took the last.
const RESTOCK_DELAY: Duration = Duration::from_millis(2);
const RESTART_DELAY: Duration = Duration::from_millis(200);

/// A noodle's process, killed on drop.
pub struct Process {
    pub id: u64,
    pub life: Arc<Life>,
    worker: mpsc::UnboundedSender<Errand>,
}

/// What becomes known of a process.
#[derive(Default)]
pub struct Life {
    pub pid: OnceLock<u32>,
    pub end: OnceLock<End>,
    /// What its latest orbit found, until that is dealt with.
    pub finding: Mutex<Option<Finding>>,
    /// Woken at its end, and by a finding.
    pub watcher: AtomicWaker,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct End {
    /// `None` if it was never made, or went with its worker.
    pub status: Option<ExitStatus>,
    pub cpu: Duration,
}

/// A noodle that has no function yet.
pub struct Spare {
    pub process: Process,
    pub channel: GatewayEnd,
    pub doorbell: OwnedFd,
    /// Where its function's compiled file is to be sent.
    pub setup: OwnedFd,
}

enum Errand {
    Clone(u64, Arc<Life>, [OwnedFd; 3]),
    Kill(u64),
}

pub struct Workers {
    stock: Arc<Stock>,
    stopping: CancellationToken,
    keepers: TaskTracker,
}

struct Stock {
    workers: Vec<mpsc::UnboundedSender<Errand>>,
    next_id: AtomicU64,
    spares: Mutex<Vec<Spare>>,
    taken: Notify,
}

impl Workers {
    pub fn start(count: usize) -> anyhow::Result<Workers> {
        // These come first, since dropping a runtime inside the caller's would be a panic.
        let started = (0..count).map(|_| Worker::start()).collect::<anyhow::Result<Vec<Worker>>>()?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (stopping, keepers, mut workers) = (CancellationToken::new(), TaskTracker::new(), Vec::new());
        for worker in started {
            let (sender, errands) = mpsc::unbounded_channel();
            keepers.spawn_on(keep(worker, errands, stopping.clone()), runtime.handle());
            workers.push(sender);
        }
        let stock =
            Arc::new(Stock { workers, next_id: AtomicU64::new(1), spares: Mutex::default(), taken: Notify::new() });
        let restock = stock.clone().restock();
        std::thread::Builder::new().name("workers".into()).spawn(move || {
            isolation::process::prefer_short_slices();
            runtime.block_on(restock)
        })?;
        Ok(Workers { stock, stopping, keepers })
    }

    /// A noodle that is ready for a function, or will be in a moment.
    pub fn spare(&self) -> io::Result<Spare> {
        self.stock.taken.notify_one();
        let ready = {
            let mut spares = self.stock.spares.lock();
            spares.retain(|spare| spare.process.life.end.get().is_none());
            (!spares.is_empty()).then(|| spares.remove(0))
        };
        ready.map_or_else(|| self.stock.order(), Ok)
    }

    /// Ends the workers and every noodle, and waits until they are gone.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.keepers.close();
        self.keepers.wait().await;
    }
}

impl Stock {
    fn order(&self) -> io::Result<Spare> {
        let (memory, file) = Shared::create(channel::BYTES)?;
        let doorbell = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let (setup, their_setup) = socket::pair()?;
        let (id, life) = (self.next_id.fetch_add(1, Relaxed), Arc::<Life>::default());
        let worker = self.workers[id as usize % self.workers.len()].clone();
        let errand = Errand::Clone(id, life.clone(), [file, doorbell.try_clone()?, their_setup]);
        worker.send(errand).map_err(|_| io::Error::other("the server is stopping"))?;
        Ok(Spare { process: Process { id, life, worker }, channel: GatewayEnd::new(memory), doorbell, setup })
    }

    async fn restock(self: Arc<Self>) {
        loop {
            // Without a spare, the next cold start orders its own, and reports any failure.
            while self.spares.lock().len() < SPARES_PER_WORKER * self.workers.len()
                && let Ok(spare) = self.order()
            {
                self.spares.lock().push(spare);
            }
            self.taken.notified().await;
            tokio::time::sleep(RESTOCK_DELAY).await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.life.end.get().is_none() {
            let _ = self.worker.send(Errand::Kill(self.id));
        }
    }
}

impl Life {
    fn finish(&self, end: End) {
        let _ = self.end.set(end);
        self.watcher.wake();
    }

    /// The worker has shut the socket down, so reading it never waits.
    fn take_finding(&self, sockets: &[OwnedFd]) -> Option<()> {
        let mut buffer = [0; isolation::orbit::MAX_RESULT];
        let (message, _) = socket::receive(sockets.first()?, &mut buffer).ok()?;
        *self.finding.lock() = Some(protocol::decode(message.to_vec())?.0);
        self.watcher.wake();
        Some(())
    }
}

/// This very binary, even if its file has been replaced, under another name and with nothing of the gateway's.
pub fn own_binary(name: &str) -> Command {
    let mut command = Command::new("/proc/self/exe");
    // In a group of its own, it doesn't get the terminal's Ctrl-C, and can finish its calls.
    command.arg0(name).env_clear().current_dir("/").process_group(0);
    command
}

struct Worker {
    child: Child,
    socket: OwnedFd,
}

impl Worker {
    fn start() -> anyhow::Result<Worker> {
        let (socket, theirs) = socket::pair()?;
        let mut child =
            own_binary(WORKER).stdin(theirs).stdout(Stdio::null()).spawn().context("can't start a worker")?;
        match hear(&socket) {
            Ok((Notice::Ready, _)) => Ok(Worker { child, socket }),
            _ => anyhow::bail!("a worker couldn't set up its sandbox ({})", child.wait()?),
        }
    }
}

fn hear(socket: impl AsFd) -> io::Result<(Notice, Vec<OwnedFd>)> {
    let mut buffer = [0; size_of::<protocol::Scratch>()];
    let (message, descriptors) = socket::receive(socket, &mut buffer)?;
    Ok((protocol::decode(message.to_vec()).ok_or(io::ErrorKind::UnexpectedEof)?.0, descriptors))
}

/// Keeps one worker alive until the server stops.
async fn keep(first: Worker, mut errands: mpsc::UnboundedReceiver<Errand>, stopping: CancellationToken) {
    let mut next = Ok(first);
    loop {
        match next {
            Ok(Worker { mut child, socket }) => {
                let lives = Mutex::default();
                let ended = stopping.run_until_cancelled(converse(socket, &mut errands, &lives)).await;
                if ended.is_some() {
                    // Noodles die with their worker, but an escaped guest's orbit need not have asked to.
                    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
                }
                // With its socket closed, a worker kills and reaps its noodles, and exits.
                let status = child.wait();
                // As a container's first process, the gateway inherits a killed worker's noodles.
                while waitpgid(Pid::from_child(&child), WaitOptions::empty()).is_ok() {}
                lives.into_inner().values().for_each(|life| life.finish(End::default()));
                if ended.is_none() {
                    return;
                }
                tracing::warn!(?status, "a worker ended, and is being replaced");
            }
            Err(error) => {
                tracing::error!("{error:#}");
                if stopping.run_until_cancelled(tokio::time::sleep(RESTART_DELAY)).await.is_none() {
                    return;
                }
                while let Ok(errand) = errands.try_recv() {
                    if let Errand::Clone(_, life, _) = errand {
                        life.finish(End::default());
                    }
                }
            }
        }
        next = Worker::start();
    }
}

/// Passes on errands and takes in notices, until the socket fails.
async fn converse(
    socket: OwnedFd,
    errands: &mut mpsc::UnboundedReceiver<Errand>,
    lives: &Mutex<HashMap<u64, Arc<Life>>>,
) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&socket, true)?;
    let socket = UnixDatagram::from_std(socket.into())?;
    let orders = async {
        while let Some(errand) = errands.recv().await {
            let (order, descriptors) = match &errand {
                Errand::Clone(id, life, descriptors) => {
                    lives.lock().insert(*id, life.clone());
                    (Order::Clone(*id), descriptors.iter().map(AsFd::as_fd).collect())
                }
                Errand::Kill(id) => (Order::Kill(*id), Vec::new()),
            };
            let message = protocol::encode_large(&order);
            let sent = socket.async_io(Interest::WRITABLE, || socket::send(&socket, &message, &descriptors)).await;
            // The kernel limits the descriptors in flight. If the worker has gone instead, reading finds that.
            if let (Err(_), Order::Clone(id)) = (sent, order) {
                lives.lock().remove(&id).inspect(|life| life.finish(End::default()));
            }
        }
        Ok(())
    };
    let notices = async {
        loop {
            let (notice, descriptors) = socket.async_io(Interest::READABLE, || hear(&socket)).await?;
            match notice {
                Notice::Landed { noodle } => _ = lives.lock().get(&noodle).map(|life| life.take_finding(&descriptors)),
                Notice::Cloned { noodle, pid } => _ = lives.lock().get(&noodle).map(|life| life.pid.set(pid)),
                Notice::Ended { noodle, status, cpu } => {
                    let life = lives.lock().remove(&noodle);
                    life.inspect(|life| life.finish(End { status: status.map(ExitStatus::from_raw), cpu }));
                }
                Notice::Ready => {}
            }
        }
    };
    tokio::select! {
        result = orders => result,
        result = notices => result,
    }
}
