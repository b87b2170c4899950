//! The framework's imports point one way, between its folders and between the files inside them.
//!
//! An import counts as pointing at the file that defines the name. A `pub use` only gives a name
//! its public path, so it is no import.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Attribute, Item, ItemUse, UseTree, Visibility, visit::Visit};

/// Each of the framework's top-level modules may import only from those before it.
const LAYERS: [&str; 20] = [
    "telemetry",
    "clock",
    "delay",
    "api",
    "manifests",
    "ownership",
    "ranker",
    "plan",
    "client",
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
            if matches!(item.vis, Visibility::Inherited) {
                self.mentions.push(path.clone());
            }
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

    fn imports(&self, from: &Segments) -> BTreeSet<Segments> {
        let mentions = self.0[from].mentions.iter();
        let targets = mentions.filter_map(|path| self.resolve(from, path));
        targets.filter(|target| target != from).collect()
    }

    fn violations(&self) -> Vec<String> {
        let layer = |module: &Segments| {
            let position = |top| LAYERS.iter().position(|it| it == top);
            module
                .first()
                .map(|top| position(top).unwrap_or_else(|| panic!("add {top} to LAYERS")))
        };
        let imports: BTreeMap<_, _> = self.0.keys().map(|it| (it, self.imports(it))).collect();
        let leads_back = |from: &Segments, to: &Segments| {
            let (mut seen, mut next) = (BTreeSet::new(), vec![to]);
            while let Some(module) = next.pop() {
                let in_layer = imports[module].iter().filter(|it| layer(it) == layer(from));
                next.extend(in_layer.filter(|it| seen.insert(*it)));
            }
            seen.contains(from)
        };
        let mut violations = Vec::new();
        for (from, targets) in &imports {
            for to in targets {
                let import = format!("{} imports {}", from.join("::"), to.join("::"));
                if layer(to) > layer(from) {
                    violations.push(format!("{import}, which is in a higher layer"));
                } else if layer(to) == layer(from) && leads_back(from, to) {
                    violations.push(format!("{import}, which closes a circle"));
                }
            }
        }
        violations
    }
}

#[test]
fn frameworks_imports_point_one_way() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../framework/src");
    let framework = Crate::read(&|module| {
        let module = if module.is_empty() { "lib" } else { module };
        let read = |file: String| fs::read_to_string(root.join(file));
        read(format!("{module}.rs"))
            .or_else(|_| read(format!("{module}/mod.rs")))
            .unwrap()
    });
    let violations = framework.violations();
    assert!(violations.is_empty(), "{}", violations.join("\n"));
}

#[test]
fn wrong_import_is_found_through_re_exports_and_written_out_paths() {
    let sources = BTreeMap::from([
        ("", "mod api; mod pod; pub use pod::PodView;"),
        ("api", "use crate::{PodView as View};"),
        (
            "pod",
            "mod a; mod b; pub use a::PodView; #[cfg(test)] mod tests;",
        ),
        (
            "pod/a",
            "pub struct PodView(super::b::Phase, crate::api::Meta);",
        ),
        ("pod/b", "use super::PodView; use std::fmt;"),
    ]);
    let expected = [
        "api imports pod::a, which is in a higher layer",
        "pod::a imports pod::b, which closes a circle",
        "pod::b imports pod::a, which closes a circle",
    ];
    assert_eq!(
        Crate::read(&|it| sources[it].to_owned()).violations(),
        expected
    );
}
