//! A guest that has escaped WebAssembly: its compiled file, in the test's own data folder, is patched with native code.

use std::fs;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use harness::{Server, wat_component};

const LANDMARK: u32 = 0x1bad_c0de;

/// `leave; ret`: the function answers with `rax`.
pub const RETURN: &[u8] = &[0xc9, 0xc3];
/// `jmp .`
pub const SPIN: &[u8] = &[0xeb, 0xfe];

/// `mov eax, NUMBER; syscall`
pub fn system_call(number: u32) -> Vec<u8> {
    [&[0xb8][..], &number.to_le_bytes(), &[0x0f, 0x05]].concat()
}

/// Deploys a function that runs `code` at every call, with `rdi` at a page of its memory that it has never written.
/// Returns its compiled file.
pub fn deploy(server: &Server, name: &str, flags: &[&str], code: &[&[u8]]) -> PathBuf {
    deploy_with("", server, name, flags, code)
}

/// The same, for a function that draws randomness as it starts, and so is instantiated in every call.
pub fn deploy_seeded(server: &Server, name: &str, code: &[&[u8]]) {
    let seeding =
        r#"(import "host" "random" (func $random (result i64))) (func $start (drop (call $random))) (start $start)"#;
    deploy_with(seeding, server, name, &[], code);
}

fn deploy_with(fields: &str, server: &Server, name: &str, flags: &[&str], code: &[&[u8]]) -> PathBuf {
    // Each store compiles to `mov dword [BASE + ADDRESS], LANDMARK`, and the code goes over all but the first.
    let store = |index| format!("(i32.store (i32.const {}) (i32.const {LANDMARK}))", 2048 + 8 * index);
    let stores: String = (0..20).map(store).collect();
    let guest = format!(
        r#"{fields} (memory (export "memory") 1) (data (i32.const 1024) "{name}")
           (func (export "run") (param i64) (result i64) {stores} (i64.const 0))"#
    );
    let artifacts =
        || fs::read_dir(server.data().join("artifacts/default")).into_iter().flatten().map(|file| file.unwrap().path());
    let before: Vec<_> = artifacts().collect();
    server.try_deploy(wat_component(name, "", &guest), name, flags).ok();

    let artifact = artifacts().find(|file| !before.contains(file)).unwrap();
    let bytes = fs::read(&artifact).unwrap();
    let operands = [2048u32.to_le_bytes(), LANDMARK.to_le_bytes()].concat();
    let at = bytes.windows(8).position(|found| found == operands).expect("the compiler emits other stores now");
    let &[prefix, 0xc7, base] = &bytes[at - 3..at] else { panic!("the compiler emits other stores now") };
    // `lea rdi, [BASE + 0x8000]`
    let point = [0x48 | u8::from(prefix == 0x41), 0x8d, base | 7 << 3, 0, 0x80, 0, 0];
    fs::set_permissions(&artifact, PermissionsExt::from_mode(0o600)).unwrap();
    let file = fs::File::options().write(true).open(&artifact).unwrap();
    file.write_all_at(&[&point[..], &code.concat()].concat(), at as u64 + 8).unwrap();
    artifact
}
