//! The current repository: its forge's API, and git itself.

use std::path::Path;

use anyhow::{Context, Result};

use super::{
    Asker,
    place::Place,
    plan::{Key, Plan},
    tools::{Tools, variable},
};
use crate::{
    config::Library,
    model::{Origin, Scheme},
    operator::snippet::string,
    pack::Pack,
};

const GITHUB_HOSTS: [&str; 3] = ["github.com", "www.github.com", "ssh.github.com"];
/// As far as the pack has them.
const READS: [&str; 6] = ["repos", "contents", "issues", "pulls", "checks", "actions"];
const GH_TOKEN: [&str; 3] = ["gh", "auth", "token"];

/// What runs on a host that is not GitHub's.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Forge {
    Gitea,
    /// Anything else: only fetching is offered, with no key
    Other,
}

struct Repository {
    origin: Origin,
    owner: String,
    name: String,
}

pub(super) async fn offer(
    plan: &mut Plan,
    tools: &Tools,
    rules: &Path,
    forge: Option<Forge>,
    asker: &Asker,
) -> Result<()> {
    let mut repository = match find(tools).await {
        Ok(repository) => repository,
        Err(why) => {
            plan.notes.push(format!("No repository is offered, because {why}."));
            return Ok(());
        }
    };
    let pack = |name| Library::new(rules).load(name)?.with_context(|| format!("there is no pack `{name}`"));
    let host = repository.origin.host.to_string();
    // Only other forges have groups within groups.
    let is_nested = repository.owner.contains('/');
    if !is_nested && GITHUB_HOSTS.contains(&host.as_str()) {
        repository.origin = "https://github.com".parse().map_err(anyhow::Error::msg)?;
        let key = github_key(tools).await;
        if key.is_none() {
            plan.notes.push(
                "No writes are offered: set GITHUB_TOKEN or run `gh auth login`, then `init` again.".into(),
            );
        }
        offer_forge(plan, &repository, &*pack("github")?, key);
    } else if !is_nested
        && forge.map_or_else(
            || asker.inquire(&format!("Does {host} run Gitea?")),
            |forge| Ok(forge == Forge::Gitea),
        )?
    {
        let is_safe = repository.origin.scheme == Scheme::Https;
        let key = variable("GITEA_TOKEN").filter(|_| is_safe).map(|_| Key::Variable("GITEA_TOKEN"));
        if key.is_none() {
            plan.notes.push(
                "No writes are offered: they need GITEA_TOKEN, and a remote that is not plain HTTP.".into(),
            );
        }
        offer_forge(plan, &repository, &*pack("gitea")?, key);
    } else {
        plan.notes
            .push(format!("Only fetching is offered for {host}. If it runs Gitea, pass `--forge gitea`."));
        let name = plan.connect("git", "git", &repository.origin, None);
        let grant = format!("read = [\"git.fetch\"]\n{}", repository.at());
        plan.offer(&name, format!("`git fetch` {}.", repository.described(None)), &[&grant]);
    }
    Ok(())
}

/// The remote `origin`, or else the first. An error never quotes the URL, which may hold a password.
async fn find(tools: &Tools) -> Result<Repository, &'static str> {
    let working = tools.working.to_str().ok_or("this folder's name is not UTF-8")?;
    let remotes = tools.ask("git", &["-C", working, "remote"]).await.ok_or("git finds none here")?;
    let remote = remotes.lines().find(|name| *name == "origin").or(remotes.lines().next());
    let url = tools
        .ask("git", &["-C", working, "remote", "get-url", "--", remote.ok_or("it has no remote")?])
        .await;
    let place = url.as_deref().and_then(Place::of_remote).ok_or("its remote is no HTTP or SSH address")?;

    // The packs resolve no other names, and these need no escaping in a glob.
    let is_name = |name: &str| {
        !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"_.-".contains(&b))
    };
    let names = place.path.strip_suffix(".git").unwrap_or(&place.path).rsplit_once('/');
    let (owner, name) = names
        .filter(|(owner, name)| owner.split('/').all(is_name) && is_name(name))
        .ok_or("its remote's path is not OWNER/REPO")?;
    Ok(Repository { owner: owner.to_owned(), name: name.to_owned(), origin: place.origin })
}

async fn github_key(tools: &Tools) -> Option<Key> {
    let [program, args @ ..] = GH_TOKEN;
    match ["GITHUB_TOKEN", "GH_TOKEN"].into_iter().find(|name| variable(name).is_some()) {
        Some(name) => Some(Key::Variable(name)),
        None => {
            tools.ask(program, &args).await.filter(|token| !token.is_empty()).map(|_| Key::Command(&GH_TOKEN))
        }
    }
}

impl Repository {
    fn at(&self) -> String {
        format!("at = {{ owner = {}, repo = {} }}", string(&self.owner), string(&self.name))
    }

    fn described(&self, key: Option<Key>) -> String {
        format!("{}/{} {}", self.owner, self.name, Key::clause(key, &self.origin))
    }
}

/// One connection serves the API and git, so that the same grants and zones hold for both.
fn offer_forge(plan: &mut Plan, repository: &Repository, pack: &Pack, key: Option<Key>) {
    let name = plan.connect_pack(pack, &repository.origin, key);
    let has = |scope: &&str| pack.operations.iter().any(|operation| operation.scope == *scope);
    let scopes: Vec<String> = READS.into_iter().filter(has).map(string).collect();
    let at = repository.at();
    plan.offer(
        &name,
        format!(
            "Read and fetch the files, issues, pull requests and checks of {}.",
            repository.described(key)
        ),
        &[&format!("read = [{}]\n{at}", scopes.join(", ")), "read = [\"identity\"]"],
    );
    if key.is_some() {
        plan.extend_connection(&format!(
            "\n# The agent's own branches.\n[[connection.{name}.zone]]\nat = {{ branch = \"agent/**\" }}\nlower_to = \"isolated\"\n"
        ));
        plan.offer(
            &name,
            "Push and write there too. What reaches past the team waits for you: merges, the default branch, tags, CI files, anything public.".into(),
            &[&format!("write = [\"contents\", \"issues\", \"pulls\"]\n{at}\nreach = \"team\"\nask = \"broad\"")],
        );
    }
}
