//! Finds packs: the operator's, and then those that are built in. Only one that is asked for is read.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{compile, files::Files};
use crate::{
    config::{Problem, Report, Source, values::Name},
    model::Digest,
    pack::Pack,
};

/// Each file of `rules/`, by its path.
const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/rules.rs"));

/// Begins the name of files that packs extend, and that are no pack alone.
const ONLY_A_BASE: char = '_';

#[derive(Clone)]
pub struct Library {
    rules: PathBuf,
    loaded: BTreeMap<String, (Arc<Pack>, Digest)>,
}

impl Library {
    pub fn new(rules: &Path) -> Self {
        Self { rules: rules.to_owned(), loaded: BTreeMap::new() }
    }

    /// Every pack's name, and whether it is the operator's own.
    pub fn names(&self) -> BTreeMap<String, bool> {
        let built_in = BUILT_IN.iter().map(|(path, _)| (built_in_name(path).to_owned(), false));
        let own = own_files(&self.rules).into_iter().map(|(name, _)| (name, true));
        built_in.chain(own).filter(|(name, _)| !name.starts_with(ONLY_A_BASE)).collect()
    }

    /// `None` if there is no pack of that name.
    pub fn load(&mut self, name: &str) -> Result<Option<Arc<Pack>>, Report> {
        if let Some((pack, _)) = self.loaded.get(name) {
            return Ok(Some(pack.clone()));
        }
        let sources = self.sources(name)?;
        if sources.is_empty() || name.starts_with(ONLY_A_BASE) {
            return Ok(None);
        }
        let files = self.with_bases(name, sources)?;
        let pack = Arc::new(compile(name, &files.parse()?).map_err(|problem| files.report(problem))?);
        let digest = Digest::of_parts(files.sources.iter().map(|source| &source.text));
        self.loaded.insert(name.to_owned(), (pack.clone(), digest));
        Ok(Some(pack))
    }

    /// `name` stands in `config`.
    pub(in crate::config) fn get(&mut self, name: &Name, config: &Source) -> Result<Arc<Pack>, Report> {
        self.load(name.get_ref())?.ok_or_else(|| {
            let message = format!("no pack `{name}`, built in or as {}/{name}.toml", self.rules.display());
            let known = self.names();
            config
                .report(&Problem::at(name, message).suggest(name.get_ref(), known.keys().map(String::as_str)))
        })
    }

    /// A pack that extends its own name means the built-in one that it replaces.
    fn with_bases(&self, name: &str, mut sources: Vec<Source>) -> Result<Files, Report> {
        let (mut files, mut name) = (Files::default(), name.to_owned());
        while let Some(base) = files.add(sources)? {
            let is_own_name = base.get_ref().eq_ignore_ascii_case(&name);
            name.clone_from(base.get_ref());
            sources = if is_own_name { built_in(&name) } else { self.sources(&name)? };
            let is_read = |new: &Source| {
                files.sources.iter().any(|old| (&old.path, &old.text) == (&new.path, &new.text))
            };
            if sources.iter().any(is_read) {
                return Err(
                    files.report(Problem::at(&base, format!("pack `{base}` extends this one in turn")))
                );
            }
            if sources.is_empty() {
                let problem = Problem::at(&base, format!("no pack `{base}`"));
                return Err(files.report(problem.suggest(&name, self.names().keys().map(String::as_str))));
            }
        }
        Ok(files)
    }

    fn sources(&self, name: &str) -> Result<Vec<Source>, Report> {
        let mut own = own_files(&self.rules);
        own.retain(|(known, _)| known.eq_ignore_ascii_case(name));
        if !own.is_empty() {
            return own.iter().map(|(_, path)| Source::read(path)).collect();
        }
        Ok(built_in(name))
    }

    /// Compiles the operator's packs, for their mistakes alone.
    pub fn check_own(&mut self) -> Result<(), Report> {
        self.names().iter().filter(|(_, is_own)| **is_own).try_for_each(|(name, _)| self.load(name).map(drop))
    }

    pub fn digest(&self) -> Digest {
        Digest::of_parts(self.loaded.values().map(|(_, digest)| digest.0))
    }
}

fn built_in(name: &str) -> Vec<Source> {
    let named = BUILT_IN.iter().filter(|(path, _)| built_in_name(path).eq_ignore_ascii_case(name));
    named.map(|(path, text)| Source::new(path.into(), text)).collect()
}

fn built_in_name(path: &str) -> &str {
    path.split(['/', '.']).nth(1).unwrap_or_default()
}

/// `NAME.toml` and `NAME/*.toml`, in order. Hidden files are an editor's or a mounted volume's.
pub(in crate::config) fn own_files(rules: &Path) -> Vec<(String, PathBuf)> {
    let within = |folder: &Path| {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
        shown.map(|entry| entry.path()).collect::<Vec<_>>()
    };
    let mut files = Vec::new();
    for entry in within(rules) {
        let (name, paths) = match entry.is_dir() {
            true => (entry.file_name(), within(&entry)),
            false => (entry.file_stem(), vec![entry.clone()]),
        };
        let name = name.unwrap_or_default().to_string_lossy();
        let is_toml = |path: &PathBuf| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("toml"));
        files.extend(paths.into_iter().filter(is_toml).map(|path| (name.to_string(), path)));
    }
    files.sort();
    files
}
