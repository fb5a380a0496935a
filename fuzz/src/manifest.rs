//! `linguine.toml`.

use tenant_sdk::manifest::Manifest;
use tenant_sdk::toml_file;

/// A refusal is safe to print, and what is accepted reaches the server unchanged.
pub fn check(input: &[u8]) {
    match toml_file::parse::<Manifest>(&String::from_utf8_lossy(input), Manifest::FILE) {
        Ok(manifest) => {
            let sent = serde_json::to_string(&manifest).unwrap();
            assert_eq!(serde_json::from_str::<Manifest>(&sent).unwrap(), manifest);
        }
        Err(refusal) => {
            let message = refusal.to_string();
            assert!(message.contains(Manifest::FILE) && !message.contains('\x1b'), "{message:?}");
        }
    }
}
