//! The imports of the framework and the test kit point one way, between folders and between the files in them.
//!
//! An import points at the file that defines the name, and a `pub use` is an import like any other. So a
//! `mod.rs` or `lib.rs` that re-exports from a file cannot also define something that this file needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    path::Path,
};

use syn::{Attribute, Item, ItemUse, UseTree, Visibility, visit::Visit};

/// Each of the framework's top-level modules may import only from those before it, and the crate's root from
/// all. This says more than that there is no circle: it also keeps I/O out of the modules before `client`.
const LAYERS: [&str; 24] = [
    "clock",
    "delay",
    "api",
    "telemetry",
    "manifests",
    "ownership",
    "ranker",
    "plan",
    "client",
    "webhook",
    "serving",
    "migration",
    "informer",
    "queue",
    "writer",
    "children",
    "dependents",
    "replicas",
    "pod",
    "controller",
    "runtime",
    "ranking",
    "rollout",
    "work",
];

/// The segments of a path. For a module, they start below the crate's root.
type Segments = Vec<String>;

#[derive(Default)]
struct Module {
    /// The paths of its `use` items, by the name that each brings in.
    uses: BTreeMap<String, Segments>,
    /// The paths that it imports or writes out in its code.
    mentions: Vec<Segments>,
    submodules: Vec<String>,
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut lists = attributes
        .iter()
        .filter_map(|it| it.meta.require_list().ok());
    lists.any(|it| it.path.is_ident("cfg") && it.tokens.to_string().contains("test"))
}

/// Each name that `tree` brings in, with its path.
fn flatten(tree: &UseTree, before: &[String]) -> Vec<(String, Segments)> {
    let with = |last: &syn::Ident| [before, &[last.to_string()]].concat();
    match tree {
        UseTree::Path(it) => flatten(&it.tree, &with(&it.ident)),
        UseTree::Name(it) if it.ident == "self" => {
            Vec::from_iter(before.last().map(|name| (name.clone(), before.to_vec())))
        }
        UseTree::Name(it) => vec![(it.ident.to_string(), with(&it.ident))],
        UseTree::Rename(it) => vec![(it.rename.to_string(), with(&it.ident))],
        UseTree::Glob(_) => vec![("*".into(), before.to_vec())],
        UseTree::Group(it) => it.items.iter().flat_map(|it| flatten(it, before)).collect(),
    }
}

impl Visit<'_> for Module {
    fn visit_item(&mut self, item: &Item) {
        match item {
            Item::Mod(it) if is_for_tests(&it.attrs) => {}
            Item::Mod(it) if it.content.is_none() => self.submodules.push(it.ident.to_string()),
            _ => syn::visit::visit_item(self, item),
        }
    }

    fn visit_item_use(&mut self, item: &ItemUse) {
        for (name, path) in flatten(&item.tree, &[]) {
            self.mentions.push(path.clone());
            self.uses.insert(name, path);
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        if path.segments.len() > 1 {
            self.mentions.push(
                path.segments
                    .iter()
                    .map(|it| it.ident.to_string())
                    .collect(),
            );
        }
        syn::visit::visit_path(self, path);
    }
}

#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    /// `source` gives the text of a module such as `a/b`, where the root is the empty path.
    fn read(source: &dyn Fn(&str) -> String) -> Self {
        let (mut modules, mut unread) = (Self::default(), vec![Segments::new()]);
        while let Some(path) = unread.pop() {
            let mut module = Module::default();
            module.visit_file(&syn::parse_file(&source(&path.join("/"))).unwrap());
            let below = |name: &String| [&path[..], std::slice::from_ref(name)].concat();
            unread.extend(module.submodules.iter().map(below));
            modules.0.insert(path, module);
        }
        modules
    }

    /// The crate whose `src` folder is at this path from the workspace's root.
    fn at(folder: &str) -> Self {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("..")
            .join(folder);
        Self::read(&|module| {
            let module = if module.is_empty() { "lib" } else { module };
            let read = |file: String| fs::read_to_string(root.join(file));
            read(format!("{module}.rs"))
                .or_else(|_| read(format!("{module}/mod.rs")))
                .unwrap()
        })
    }

    /// The module that defines what `path` means in the module `from`. `None` for another crate.
    fn resolve(&self, from: &[String], path: &[String]) -> Option<Segments> {
        let mut at = from.to_vec();
        for (position, segment) in path.iter().enumerate() {
            let module = &self.0[&at];
            match (&**segment, module.uses.get(segment)) {
                ("crate", _) => at.clear(),
                ("super", _) => drop(at.pop()),
                ("self", _) => {}
                _ if module.submodules.contains(segment) => at.push(segment.clone()),
                (_, Some(used)) if used[0] != *segment => {
                    return self.resolve(&at, &[used, &path[position + 1..]].concat());
                }
                _ if position == 0 => return None,
                _ => break,
            }
        }
        Some(at)
    }

    fn imports(&self) -> BTreeSet<Import> {
        let mut imports = BTreeSet::new();
        for (from, module) in &self.0 {
            for path in &module.mentions {
                if let Some(to) = self.resolve(from, path).filter(|to| to != from) {
                    let from = from.clone();
                    imports.insert(Import { from, to });
                }
            }
        }
        imports
    }

    /// The imports that are part of a circle among the entries of one folder.
    fn circles(&self) -> Vec<String> {
        let imports = self.imports();
        let edges: BTreeSet<_> = imports.iter().map(Import::between_entries).collect();
        let is_in_circle = |import: &&Import| {
            let (from, to) = import.between_entries();
            let mut seen = BTreeSet::new();
            let mut next = vec![to];
            while let Some(entry) = next.pop() {
                let targets = edges.iter().filter(|edge| edge.0 == entry);
                next.extend(targets.map(|edge| edge.1).filter(|to| seen.insert(*to)));
            }
            seen.contains(&from)
        };
        let in_circles = imports.iter().filter(is_in_circle);
        in_circles.map(Import::to_string).collect()
    }

    /// The imports from a top-level module that comes later in `layers`, or from the crate's root.
    fn upward_imports(&self, layers: &[&str]) -> Vec<String> {
        let layer = |module: &Segments| match module.first() {
            Some(top) => {
                let position = layers.iter().position(|layer| layer == top);
                position.unwrap_or_else(|| panic!("add {top} to LAYERS"))
            }
            None => layers.len(),
        };
        let imports = self.imports();
        let upward = imports.iter().filter(|it| layer(&it.to) > layer(&it.from));
        upward.map(Import::to_string).collect()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Import {
    from: Segments,
    to: Segments,
}

/// A folder, and the name of a file or folder in it. Its own `mod.rs` or `lib.rs` has no name.
type Entry<'a> = (&'a [String], Option<&'a String>);

impl Import {
    /// Both ends, as entries of the innermost folder that holds both. A circle between files is a circle
    /// between such entries too.
    fn between_entries(&self) -> (Entry<'_>, Entry<'_>) {
        let pairs = self.from.iter().zip(&self.to);
        let depth = pairs.take_while(|(from, to)| from == to).count();
        let folder = &self.from[..depth];
        ((folder, self.from.get(depth)), (folder, self.to.get(depth)))
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |module: &Segments| match &module[..] {
            [] => "the root".to_owned(),
            segments => segments.join("::"),
        };
        write!(f, "{} imports {}", name(&self.from), name(&self.to))
    }
}

#[track_caller]
fn assert_none(imports: Vec<String>) {
    assert!(imports.is_empty(), "\n{}", imports.join("\n"));
}

#[test]
fn framework_imports_only_from_lower_layers() {
    assert_none(Crate::at("framework/src").upward_imports(&LAYERS));
}

#[test]
fn framework_has_no_circle_of_imports() {
    assert_none(Crate::at("framework/src").circles());
}

#[test]
fn test_kit_has_no_circle_of_imports() {
    assert_none(Crate::at("framework/testkit/src").circles());
}

fn example<const N: usize>(sources: [(&str, &str); N]) -> Crate {
    let sources = BTreeMap::from(sources);
    Crate::read(&|module| sources[module].to_owned())
}

#[test]
fn upward_import_is_found_through_re_exports_and_written_out_paths() {
    let example = example([
        (
            "",
            "mod object; mod pod; pub use pod::PodView; type Alias = u8;",
        ),
        ("object", "use crate::{PodView as View};"),
        ("pod", "mod a; pub use a::PodView; #[cfg(test)] mod tests;"),
        (
            "pod/a",
            "pub struct PodView(crate::Alias, crate::object::Meta);",
        ),
    ]);
    let expected = ["object imports pod::a", "pod::a imports the root"];
    assert_eq!(example.upward_imports(&["object", "pod"]), expected);
}

#[test]
fn re_export_closes_a_circle_only_with_a_name_that_its_own_file_defines() {
    let example = example([
        ("", "mod a; mod b; mod c; pub use {a::A, c::C}; struct Own;"),
        ("a", "use super::Own; pub struct A;"),
        ("b", "use super::C; use std::fmt;"),
        ("c", "pub struct C;"),
    ]);
    let expected = ["the root imports a", "a imports the root"];
    assert_eq!(example.circles(), expected);
}

#[test]
fn circle_between_folders_is_found_when_no_file_is_in_one() {
    let example = example([
        ("", "mod a; mod b;"),
        ("a", "mod high; mod low;"),
        ("a/high", "use crate::b::{self}; struct High(b::B);"),
        ("a/low", "pub struct Low;"),
        ("b", "use crate::a::low::Low; pub struct B;"),
    ]);
    assert_eq!(example.circles(), ["a::high imports b", "b imports a::low"]);
}
