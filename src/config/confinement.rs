//! An agent's `files`, `env` and `variables`: what it has beyond its working folder and the proxy.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{
    Problem, beside,
    file::AgentEntry,
    values::{List, Name, items},
};

#[derive(Clone, Debug, Default)]
pub struct Confinement {
    pub files: Files,
    /// Variables to pass on.
    pub env: Vec<String>,
    /// Variables to set.
    pub variables: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Files {
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The folder that keeps the agent's home between runs.
    pub home: Option<PathBuf>,
}

#[derive(Default, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `read`, `write` or `home`")]
pub(super) struct FilesEntry {
    read: Option<List>,
    write: Option<List>,
    home: Option<Name>,
}

pub(super) fn compile(entry: &AgentEntry, config: &Path) -> Result<Confinement, Problem> {
    let AgentEntry { files, env, variables, .. } = entry;
    let path = |written: &Name| match written.get_ref().as_str() {
        text if text.is_empty() || text.contains(['*', '$', '\0']) => {
            Err(Problem::at(written, "this is no plain path")
                .help("name a file or a folder, such as `~/data`"))
        }
        "~" => Ok(beside(config, "~/")),
        text => Ok(beside(config, text)),
    };
    let paths = |list| items(list).iter().map(path).collect::<Result<_, _>>();
    let variable = |written: &Name| match written.get_ref() {
        name if name.is_empty() || name.contains(['=', '*', '$', '\0']) => {
            Err(Problem::at(written, "this is no variable's name").help("write `env = [\"NAME\"]`"))
        }
        name => Ok(name.clone()),
    };
    Ok(Confinement {
        files: Files {
            read: paths(&files.read)?,
            write: paths(&files.write)?,
            home: files.home.as_ref().map(path).transpose()?,
        },
        variables: variables
            .iter()
            .map(|(name, value)| Ok((variable(name)?, value.clone())))
            .collect::<Result<_, _>>()?,
        env: items(env).iter().map(variable).collect::<Result<_, _>>()?,
    })
}
