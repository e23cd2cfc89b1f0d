//! The key `include`: finding the files that it names, and joining their tables.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::source::{InvalidSetting, SourceFile};

const INCLUDE: &str = "include";
/// These only hold named tables, so any file may add to them.
const COLLECTIONS: [&str; 5] = [
    "principal",
    "channel",
    "default_subscription",
    "adapter",
    "link",
];

/// The included file that each table stands in, by the keys that lead to it.
pub(super) type Origins<'a> = HashMap<Vec<String>, &'a SourceFile>;

/// Reads each file once, in the order of the patterns and then of the names.
pub(super) fn files_included_by(
    main: &SourceFile,
    path: &Path,
) -> Result<Vec<SourceFile>, InvalidSetting> {
    let root = main.parse()?;
    let Some((key, value)) = root.get_key_value(INCLUDE) else {
        return Ok(Vec::new());
    };
    let invalid = |why: &dyn Display| {
        InvalidSetting(format!(
            "{}: {INCLUDE}: {why}",
            main.place(Some(key.span().start))
        ))
    };
    let patterns: Option<Vec<&str>> = value
        .get_ref()
        .as_array()
        .and_then(|list| list.iter().map(|it| it.get_ref().as_str()).collect());
    let patterns =
        patterns.ok_or_else(|| invalid(&"expected a list, such as [\"conf.d/*.toml\"]"))?;
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut seen: HashSet<PathBuf> = path.canonicalize().into_iter().collect();
    let mut files = Vec::new();
    for pattern in patterns {
        for found in paths_matching(folder, pattern)
            .map_err(|error| invalid(&format!("{pattern:?}: {error}")))?
        {
            if found.canonicalize().is_ok_and(|real| !seen.insert(real)) {
                continue;
            }
            files.push(SourceFile::read(
                &found,
                "`include` names it, so make it a TOML file that the gateway's user can read",
            )?);
        }
    }
    Ok(files)
}

/// A pattern may match nothing in its folder. A plain name is given whether or not there is such a file, so that reading it fails.
fn paths_matching(
    folder: &Path,
    pattern: &str,
) -> Result<Vec<PathBuf>, Box<dyn std::error::Error>> {
    if Pattern::escape(pattern) == pattern {
        return Ok(vec![folder.join(pattern)]);
    }
    // A folder that is mistyped or not mounted would empty every group, those that deny too.
    let fixed = Path::new(pattern)
        .iter()
        .take_while(|part| !part.to_string_lossy().contains(['*', '?', '[']));
    let fixed = Path::new(".").join(folder).join(PathBuf::from_iter(fixed));
    fixed
        .read_dir()
        .map_err(|error| format!("its folder cannot be read: {error}"))?;
    let whole = Path::new(&Pattern::escape(&folder.to_string_lossy())).join(pattern);
    // Editors and tools keep their half-written files under names that start with a dot.
    let options = MatchOptions {
        require_literal_leading_dot: true,
        ..MatchOptions::new()
    };
    Ok(glob::glob_with(&whole.to_string_lossy(), options)?.collect::<Result<_, _>>()?)
}

/// Gives the tables of all files as one, and where those of the included ones stand.
pub(super) fn join<'a>(
    main: &'a SourceFile,
    included: &'a [SourceFile],
) -> Result<(DeTable<'a>, Origins<'a>), InvalidSetting> {
    let mut root = main.parse()?;
    let mut origins = Origins::new();
    for file in included {
        let mut joiner = Joiner {
            main,
            file,
            origins: &mut origins,
        };
        for (key, value) in file.parse()? {
            let name = key.get_ref().to_string();
            if name == INCLUDE {
                let place = file.place(Some(key.span().start));
                return Err(InvalidSetting(format!(
                    "{place}: {INCLUDE}: only {} may include files; move this there",
                    main.name
                )));
            }
            if !(COLLECTIONS.contains(&name.as_str()) && value.get_ref().is_table()) {
                joiner.add(&mut root, &[], key, value)?;
                continue;
            }
            let collection = root
                .entry(key)
                .or_insert_with(|| Spanned::new(0..0, DeValue::Table(DeTable::new())));
            // Anything else in its place is refused when it is read.
            if let (DeValue::Table(ours), DeValue::Table(theirs)) =
                (collection.get_mut(), value.into_inner())
            {
                for (key, value) in theirs {
                    joiner.add(ours, &[&name], key, value)?;
                }
            }
        }
    }
    Ok((root, origins))
}

/// Adds what one included file has.
struct Joiner<'a, 'o> {
    main: &'a SourceFile,
    file: &'a SourceFile,
    origins: &'o mut Origins<'a>,
}

impl<'a> Joiner<'a, '_> {
    fn add(
        &mut self,
        table: &mut DeTable<'a>,
        above: &[&str],
        key: Spanned<DeString<'a>>,
        value: Spanned<DeValue<'a>>,
    ) -> Result<(), InvalidSetting> {
        let path: Vec<String> = above
            .iter()
            .chain([&key.get_ref().as_ref()])
            .map(|key| key.to_string())
            .collect();
        if let Some((first, _)) = table.get_key_value(key.get_ref().as_ref()) {
            let first = self
                .origins
                .get(&path)
                .unwrap_or(&self.main)
                .place(Some(first.span().start));
            let place = self.file.place(Some(key.span().start));
            return Err(InvalidSetting(format!(
                "{place}: {}: this stands at {first} too, and a table may stand in only one file; join the two",
                path.join(".")
            )));
        }
        self.origins.insert(path, self.file);
        table.insert(key, value);
        Ok(())
    }
}
