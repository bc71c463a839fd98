//! The tests that `docs/guarantees.md` names exist.

use std::fs;
use std::path::{Path, PathBuf};

fn sources(directory: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let is_source = |path: &PathBuf| path.extension().is_some_and(|it| it == "rs" || it == "py");
    paths
        .flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] })
        .filter(is_source)
        .collect()
}

#[test]
fn the_named_tests_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let files =
        ["tests", "core", "bindings-python/tests"].map(|it| sources(&root.join(it))).concat();
    let exists = |&(place, name): &(&str, &str)| {
        let forms = [
            format!("#[test] fn {name}("),
            format!("def {name}("),
            format!("(\"{name}\","),
            format!("\"{place}::{name}\""),
            // A line of a macro that makes cases.
            format!("; {name} on "),
        ];
        let is_there =
            |file: &&PathBuf| file.with_extension("").iter().rev().take(2).any(|it| it == place);
        files.iter().filter(is_there).any(|file| {
            let text = fs::read_to_string(file).unwrap();
            let text = Vec::from_iter(text.split_whitespace()).join(" ");
            forms.iter().any(|form| text.contains(form))
        })
    };
    assert!(!exists(&("chaos", "survive")), "a function that is no test was taken for one");

    let page = fs::read_to_string(root.join("docs/guarantees.md")).unwrap();
    let rows = page.lines().filter(|line| line.starts_with('|'));
    let quoted = rows.flat_map(|row| row.split('`').skip(1).step_by(2));
    let named = Vec::from_iter(quoted.filter_map(|words| words.split_once("::")));
    assert!(named.len() > 50, "only {} tests are named", named.len());
    assert_eq!(Vec::from_iter(named.into_iter().filter(|test| !exists(test))), []);
}
