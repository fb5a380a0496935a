//! Compiles the guests once for all the servers that tests start.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::{Guest, Server, binary, cache_folder, run};

/// Puts the native code of the guests in a data folder that no server has used yet.
pub fn seed(data: &Path) {
    static COMPILED: LazyLock<PathBuf> = LazyLock::new(compile);
    fs::create_dir_all(data).unwrap();
    copy(&COMPILED, data);
}

/// Has a server compile the guests, unless this very binary has compiled these very files before.
fn compile() -> PathBuf {
    let guests = [Guest::P2, Guest::P3].map(Guest::path);
    let mut key = DefaultHasher::new();
    guests.iter().chain([&binary()]).for_each(|file| file.metadata().unwrap().modified().unwrap().hash(&mut key));
    let key = key.finish().to_string();

    let cache = cache_folder("compiled");
    let lock = File::create(cache.join("lock")).unwrap();
    lock.lock().unwrap();
    let artifacts = cache.join("artifacts");
    if !fs::read_to_string(cache.join("key")).is_ok_and(|stored| stored == key) {
        let server = Server::builder().cold().args(guests).start();
        _ = fs::remove_dir_all(&artifacts);
        copy(&server.data().join("artifacts"), &cache);
        fs::write(cache.join("key"), key).unwrap();
    }
    artifacts
}

fn copy(folder: &Path, into: &Path) {
    run(Command::new("cp").arg("-a").args([folder, into])).ok();
}
