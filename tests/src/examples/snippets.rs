//! Every Rust snippet in the README and the manual is compiled.
//!
//! A block marked `rust` is a documentation test, if `tests/src/lib.rs` names its page. A block marked `rs`,
//! which rustdoc passes over, must be an excerpt of a file that is compiled.

use std::fs;

use anyhow::Result;
use xtask::workspace_root;

const EXCERPTED: [&str; 4] = [
    "examples/myreplicaset/src/controller.rs",
    "xtask/templates/pool/controller.rs",
    "tests/src/examples/guide/src/api.rs",
    "tests/src/examples/guide/src/controller.rs",
];

#[test]
fn each_snippet_is_a_documentation_test_or_an_excerpt() -> Result<()> {
    let read =
        |path: &str| anyhow::Ok(fs::read_to_string(workspace_root().join(path))?.replace('\r', ""));
    let sources = EXCERPTED
        .map(read)
        .into_iter()
        .collect::<Result<String>>()?;
    let tested = read("tests/src/lib.rs")?;
    let mut pages = vec!["README.md".to_owned()];
    for entry in fs::read_dir(workspace_root().join("docs"))? {
        pages.push(format!("docs/{}", entry?.file_name().display()));
    }
    let mut excerpts = 0;
    for page in pages {
        let text = read(&page)?;
        let blocks = text.split("```").skip(1).step_by(2);
        for (language, code) in blocks.filter_map(|block| block.split_once('\n')) {
            match language {
                "rs" => assert!(
                    sources.contains(code),
                    "{page} has an outdated excerpt:\n{code}"
                ),
                "rust" | "rust,no_run" => assert!(tested.contains(&page), "{page} is not compiled"),
                other => assert!(
                    !other.is_empty() && !other.starts_with("rust"),
                    "{page}: {other:?}"
                ),
            }
            excerpts += usize::from(language == "rs");
        }
    }
    assert!(excerpts > 0);
    Ok(())
}
