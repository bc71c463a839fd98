//! Saved results keep opening. The samples are of format version 1, and must never be edited.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

const COMPARISON: &str = include_str!("samples/comparison-v1.json");
const SINGLE: &str = include_str!("samples/single-v1.json");

fn open(saved: &str, plots: Option<&Path>) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, saved).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_spinwire-bench"));
    command.arg("--from").arg(file.path());
    if let Some(directory) = plots {
        command.arg("--plot").arg(directory);
    }
    command.output().unwrap()
}

/// The words of a plot, and the number of markers on its lines.
fn plot_of(saved: &str, name: &str) -> (Vec<String>, usize) {
    let directory = tempfile::tempdir().unwrap();
    let output = open(saved, Some(directory.path()));
    assert!(output.status.success(), "{output:?}");
    let svg = fs::read_to_string(directory.path().join(name)).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    let tagged = |tag| svg.descendants().filter(move |node| node.has_tag_name(tag));
    let words = tagged("text").filter_map(|node| Some(node.text()?.trim().to_owned()));
    (words.collect(), tagged("circle").count())
}

#[test]
fn version_1_prints_its_figures() {
    let table = String::from_utf8(open(SINGLE, None).stdout).unwrap();
    let rows = table.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    let rows: Vec<_> =
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert_eq!(rows, ["8 200.0 190.0 400.0 -", "8 25.000", "1048576 16.384", "1024 80.0"]);
}

#[test]
fn a_comparison_has_a_line_for_each_library() {
    for (name, markers) in
        [("latency.svg", 4), ("bandwidth.svg", 2), ("latency-distribution.svg", 4)]
    {
        let (words, drawn) = plot_of(COMPARISON, name);
        assert!(["first", "second"].iter().all(|library| words.contains(&library.to_string())));
        assert_eq!(drawn, markers, "{name}");
    }
}

#[test]
fn names_stay_text() {
    let name = "<script>a & b</script>";
    let (words, _) = plot_of(&COMPARISON.replace("second", name), "latency.svg");
    assert!(words.iter().any(|text| text == name), "{words:?}");
}

#[test]
fn unknown_cases_are_passed_over() {
    assert_eq!(plot_of(&COMPARISON.replace("bandwidth", "future"), "latency.svg").1, 4);
}

#[test]
fn bad_files_are_explained() {
    for (saved, message) in [
        (r#"{"format_version": 2}"#, "format version 2"),
        ("{}", "missing field `format_version`"),
        (&SINGLE[..100], "EOF while parsing"),
        (&SINGLE.replace("200.0", "0"), "latency 8 has a time or a percentile out of range"),
    ] {
        let output = open(saved, None);
        let error = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), Some(1));
        assert!(error.contains(message), "{error}");
    }
}
