//! Generates and compiles the C++ half of the bridge.

fn main() {
    cxx_build::bridge("src/bridge.rs")
        .include("include")
        .std("c++20")
        // From this level on, each generated function is a single jump.
        .opt_level(2)
        .compile("spinwire-bridge");
    println!("cargo::rerun-if-changed=src/bridge.rs");
    println!("cargo::rerun-if-changed=include/spinwire/abi.hpp");
}
