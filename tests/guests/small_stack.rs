//! A build script. Rust's 1 MiB stack would be most of the memory that `/state` hashes under a tiny CPU limit.

fn main() {
    println!("cargo::rustc-link-arg=-zstack-size=65536");
}
