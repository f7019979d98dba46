//! Which files of a crate use which, read from their source.
//!
//! It reads tokens and not a syntax tree, so that it sees inside macros too. A name that is only
//! re-exported counts for the file that defines it. Test modules are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The names in a path. A module's path starts below `crate`, so the root's is empty.
type Names = Vec<String>;

/// Each file, with the files that it uses. A file is named as its module, such as `proxy/log`.
pub(crate) type Graph = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
struct Module {
    /// The modules that it declares in files of their own.
    children: Vec<String>,
    /// Every path in it, as seen from the crate's root. Those into other crates lead nowhere.
    paths: Vec<Names>,
    /// What each name that it imports stands for.
    imports: BTreeMap<String, Names>,
}

/// `read` gives the source of a module, by a name such as `proxy/log`, or of the root for none.
pub(crate) fn build(read: &dyn Fn(&str) -> String) -> Graph {
    let mut modules = BTreeMap::new();
    let mut unread = vec![Names::new()];
    while let Some(name) = unread.pop() {
        let mut module = Module::default();
        module.scan(read(&name.join("/")).parse().unwrap(), &name, true);
        for child in &module.children {
            unread.push([&name[..], std::slice::from_ref(child)].concat());
        }
        modules.insert(name, module);
    }
    let mut graph = Graph::new();
    for (name, module) in &modules {
        let used = module
            .paths
            .iter()
            .filter_map(|path| defining_module(&modules, path))
            .filter(|used| used != name)
            .map(|used| used.join("/"));
        graph.insert(name.join("/"), used.collect());
    }
    graph
}

/// The graph of the crate whose root is this file.
pub(crate) fn of_crate(root: &Path) -> Graph {
    build(&|name| {
        let folder = root.with_file_name(name);
        let file = match name {
            "" => root.to_owned(),
            _ if folder.join("mod.rs").exists() => folder.join("mod.rs"),
            _ => folder.with_extension("rs"),
        };
        std::fs::read_to_string(&file).unwrap_or_else(|why| panic!("{file:?}: {why}"))
    })
}

fn defining_module(modules: &BTreeMap<Names, Module>, path: &[String]) -> Option<Names> {
    let depth = (0..=path.len()).rfind(|&depth| modules.contains_key(&path[..depth]))?;
    let (module, rest) = path.split_at(depth);
    // A module's own name uses nothing yet. The paths that go through it do.
    let (item, inside) = rest.split_first()?;
    match modules[module].imports.get(item) {
        // `use bytes::Bytes` reads as a path into the module itself, which has no such child.
        Some(target) if is_external(modules, module, target) => None,
        Some(target) => defining_module(modules, &[target, inside].concat()),
        None => Some(module.to_vec()),
    }
}

fn is_external(modules: &BTreeMap<Names, Module>, module: &[String], target: &[String]) -> bool {
    match target.strip_prefix(module) {
        Some([first, ..]) => !modules[module].children.contains(first),
        _ => false,
    }
}

impl Module {
    /// `scope` is the module that the tokens are in, which may be one that is written inline.
    fn scan(&mut self, tokens: TokenStream, scope: &[String], is_top_level: bool) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        let mut is_for_tests = false;
        while let [first, after @ ..] = rest {
            rest = match (first, after) {
                (TokenTree::Ident(word), [TokenTree::Ident(name), body, after @ ..])
                    if word == "mod" =>
                {
                    match body {
                        _ if is_for_tests => {}
                        TokenTree::Group(body) => {
                            let scope = [scope, &[name.to_string()]].concat();
                            self.scan(body.stream(), &scope, false);
                        }
                        _ => self.children.push(name.to_string()),
                    }
                    is_for_tests = false;
                    after
                }
                (TokenTree::Ident(word), _) if word == "use" => {
                    self.scan_path(after, scope.to_vec(), is_top_level)
                }
                (TokenTree::Ident(_), _) if after_separator(after).is_some() => {
                    self.scan_path(rest, scope.to_vec(), false)
                }
                (TokenTree::Group(group), _) => {
                    if group.delimiter() != Delimiter::Parenthesis {
                        is_for_tests = group.to_string().replace(' ', "") == "[cfg(test)]";
                    }
                    self.scan(group.stream(), scope, false);
                    after
                }
                _ => after,
            };
        }
    }

    /// Records the path or tree of paths that `tokens` start with, and returns what follows it.
    fn scan_path<'t>(
        &mut self,
        mut tokens: &'t [TokenTree],
        mut path: Names,
        is_import: bool,
    ) -> &'t [TokenTree] {
        loop {
            match tokens.first() {
                Some(TokenTree::Ident(name)) if name == "crate" => path.clear(),
                Some(TokenTree::Ident(name)) if name == "super" => drop(path.pop()),
                Some(TokenTree::Ident(name)) if name == "self" => {}
                Some(TokenTree::Ident(name)) => path.push(name.to_string()),
                Some(TokenTree::Group(list)) if list.delimiter() == Delimiter::Brace => {
                    let list: Vec<TokenTree> = list.stream().into_iter().collect();
                    for item in list.split(|token| token.to_string() == ",") {
                        if !item.is_empty() {
                            self.scan_path(item, path.clone(), is_import);
                        }
                    }
                    return &tokens[1..];
                }
                _ => break,
            }
            tokens = &tokens[1..];
            match after_separator(tokens) {
                Some(next) => tokens = next,
                None => break,
            }
        }
        if is_import {
            let name = match tokens {
                [TokenTree::Ident(word), alias, ..] if word == "as" => Some(alias.to_string()),
                _ => path.last().cloned(),
            };
            self.imports.extend(name.map(|name| (name, path.clone())));
        }
        self.paths.push(path);
        tokens
    }
}

/// What follows a `::` at the start of `tokens`.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    match tokens {
        [TokenTree::Punct(a), TokenTree::Punct(b), rest @ ..]
            if a.as_char() == ':' && b.as_char() == ':' =>
        {
            Some(rest)
        }
        _ => None,
    }
}
