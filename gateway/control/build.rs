//! The dashboard's files are part of the binary, and cargo would not notice a new one by itself.

fn main() {
    println!("cargo::rerun-if-changed=assets");
}
