//! Has the C compiler check every declaration against libfabric's own headers.

use std::io::Write;
use std::process::{Command, Stdio};

use spinwire_fabric_abi::{CONSTANTS, LAYOUTS};

const HEADERS: [&str; 7] = [
    "fi_atomic",
    "fi_cm",
    "fi_domain",
    "fi_rma",
    "fi_tagged",
    "providers/fi_log",
    "providers/fi_prov",
];

/// Returns the compiler's complaints about the claims that are false.
fn check(claims: &[String]) -> Result<(), String> {
    let mut compiler = Command::new("cc")
        .args(["-fsyntax-only", "-w", "-xc", "-"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .expect("a C compiler");
    let includes = HEADERS.iter().map(|header| format!("#include <rdma/{header}.h>\n"));
    let asserts = claims.iter().map(|claim| format!("_Static_assert({claim}, \"{claim}\");\n"));
    let source: String = includes.chain(asserts).collect();
    let mut input = compiler.stdin.take().unwrap();
    let writer = std::thread::spawn(move || input.write_all(source.as_bytes()));
    let output = compiler.wait_with_output().unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    writer.join().unwrap().map_err(|error| error.to_string())
}

#[test]
fn declarations_agree_with_the_headers() {
    let mut claims: Vec<_> =
        CONSTANTS.iter().map(|(name, value)| format!("(uint64_t)({name}) == {value}ULL")).collect();
    for layout in LAYOUTS.iter().copied().flatten() {
        let (name, size) = (format!("struct {}", layout.name), layout.size);
        // Headers after 1.17 may have appended fields.
        claims.push(format!(
            "FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) == FI_VERSION(1, 17) \
             ? sizeof({name}) == {size} : sizeof({name}) >= {size}"
        ));
        claims.push(format!("_Alignof({name}) == {}", layout.align));
        for (field, offset, size) in layout.fields {
            let field = field.trim_start_matches("r#");
            claims.push(format!("offsetof({name}, {field}) == {offset}"));
            claims.push(format!("sizeof((({name} *)0)->{field}) == {size}"));
        }
    }
    if let Err(complaints) = check(&claims) {
        panic!("{complaints}\n(the headers come from the package libfabric-dev)");
    }
}

#[test]
fn a_wrong_declaration_is_noticed() {
    let complaints = check(&["offsetof(struct fid, ops) == 8".into()]).unwrap_err();
    assert!(complaints.contains("offsetof(struct fid, ops) == 8"), "{complaints}");
}
