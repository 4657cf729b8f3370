//! The package registries that the installed package managers use. Only they know the addresses.

use std::{env, fs, path::PathBuf};

use super::{
    place::Place,
    plan::{Key, Plan},
    tools::{Tools, variable},
};
use crate::operator::snippet::{literal, strings};

/// pip's own default index, and the other host that serves its files.
const PIP_DEFAULTS: &str = "from pip._internal.models.index import PyPI as i; print(i.simple_url, 'https://' + i.file_storage_domain)";

pub(super) async fn offer(plan: &mut Plan, tools: &Tools) {
    let (npm, python) = tokio::join!(npm(tools), python(tools));
    for (variable, places) in npm.iter().chain(&python.pointers) {
        plan.point(variable, places);
    }
    let npm = npm.into_iter().flat_map(|(_, places)| places).collect();
    let found = [
        ("npm", &["npm"][..], npm, "`npm config get registry` prints no URL"),
        ("pypi", &["pip", "pip3", "uv"], python.places, "neither pip nor uv names an index"),
        (
            "cargo",
            &["cargo"],
            cargo(),
            "cargo has fetched nothing yet; run `cargo fetch` once, then `init` again",
        ),
    ];
    for (pack, programs, places, why) in found {
        if !programs.iter().any(|program| tools.find(program).is_some()) {
            continue;
        }
        if places.is_empty() {
            plan.notes.push(format!("No `{pack}` registry is offered: {why}. {}", by_hand(pack)));
        }
        offer_places(plan, pack, &places);
    }
    if python.lacks_file_host {
        plan.notes.push(format!(
            "pip would not say which host serves the default index's files. {}",
            by_hand("pypi")
        ));
    }
}

fn by_hand(pack: &str) -> String {
    format!(
        "To add one, write a connection with `pack = \"{pack}\"` and its `origin`, and grant `read = [\"packages\"]`."
    )
}

/// One connection for each origin, so that a prefix on one opens nothing on another.
fn offer_places(plan: &mut Plan, pack: &str, places: &[Place]) {
    for (at, Place { origin, .. }) in places.iter().enumerate() {
        if places[..at].iter().any(|earlier| earlier.origin == *origin) {
            continue;
        }
        let mut prefixes: Vec<&str> =
            places.iter().filter(|place| place.origin == *origin).map(|place| place.path.as_str()).collect();
        prefixes.sort_unstable();
        prefixes.dedup();
        let (mut grant, mut below) = ("read = [\"packages\"]".to_owned(), String::new());
        if !prefixes.contains(&"") {
            let globs: Vec<String> =
                prefixes.iter().map(|prefix| format!("{}/**", literal(prefix))).collect();
            grant += &format!("\nat = {{ path = {} }}", strings(&globs));
            below = format!(", below /{}", prefixes.join(" and /"));
        } else if plan.has_key_for(origin) {
            // It would take every GET on that origin away from the other connection's pack.
            plan.notes.push(format!(
                "{origin} also serves `{pack}` packages, at an unknown path. {}",
                by_hand(pack)
            ));
            continue;
        }
        let name = plan.connect(pack, pack, origin, None);
        plan.offer(
            &name,
            format!("Install `{pack}` packages {}{below}.", Key::clause(None, origin)),
            &[&grant],
        );
    }
}

/// A variable that makes a tool use some places.
type Pointer = (String, Vec<Place>);

async fn npm(tools: &Tools) -> Vec<Pointer> {
    let (main, all) = tokio::join!(
        tools.ask("npm", &["config", "get", "registry"]),
        tools.ask("npm", &["config", "list", "--json"])
    );
    let all: serde_json::Map<_, _> =
        all.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
    let scoped = all.iter().filter(|(name, _)| name.starts_with('@') && name.ends_with(":registry"));
    let scoped = scoped.filter_map(|(name, url)| Some((name.as_str(), url.as_str()?)));
    let settings = main.as_deref().map(|url| ("registry", url)).into_iter().chain(scoped);
    settings
        .filter_map(|(name, url)| Some((format!("npm_config_{name}"), vec![Place::parse(url)?])))
        .collect()
}

struct Python {
    places: Vec<Place>,
    pointers: Vec<Pointer>,
    lacks_file_host: bool,
}

async fn python(tools: &Tools) -> Python {
    let pip = if tools.find("pip").is_some() { "pip" } else { "pip3" };
    let (settings, help, defaults, uv) = tokio::join!(
        tools.ask(pip, &["config", "list"]),
        tools.ask(pip, &["install", "--help"]),
        tools.ask("python3", &["-I", "-c", PIP_DEFAULTS]),
        uv(tools),
    );
    let defaults = urls(&defaults.unwrap_or_default());
    // Lines are `SECTION.NAME='VALUE'`, and the environment beats a command's section, which beats the global one.
    let setting = |name: &str| {
        [":env:", "install", "global"].into_iter().find_map(|section| {
            let start = format!("{section}.{name}=");
            settings
                .as_deref()?
                .lines()
                .find_map(|line| line.strip_prefix(&start))
                .map(|value| urls(&value.replace("\\n", " ")))
        })
    };
    let configured = setting("index-url");
    let pip_default = default_after(help.as_deref(), "--index-url")
        .or(defaults.first().cloned().filter(|_| settings.is_some()));
    let uses_default = (configured.is_none() && pip_default.is_some()) || uv.1.is_some();
    let (extra, replaces_default) = (setting("extra-index-url").unwrap_or_default(), uv.1.is_none());
    let (uv_extra, uv_default) = uv.0.split_at(uv.0.len().saturating_sub(usize::from(replaces_default)));
    let pointers = [
        ("PIP_INDEX_URL", configured.as_deref().unwrap_or_default()),
        ("PIP_EXTRA_INDEX_URL", &extra),
        ("UV_INDEX", uv_extra),
        ("UV_DEFAULT_INDEX", uv_default),
    ];
    let pointers = pointers.map(|(variable, places)| (variable.to_owned(), places.to_vec())).into();
    let mut indexes = configured.unwrap_or(pip_default.into_iter().collect());
    indexes.extend(extra.into_iter().chain(uv.0).chain(uv.1));

    let files = match defaults.as_slice() {
        [index, files] if indexes.iter().any(|used| used.origin == index.origin) => Some(files.clone()),
        _ => None,
    };
    let lacks_file_host = uses_default && defaults.is_empty();
    // An index keeps its files beside `simple`, not below it.
    let beside =
        |place: Place| Place { path: place.path.rsplit_once('/').unwrap_or_default().0.to_owned(), ..place };
    Python { places: indexes.into_iter().map(beside).chain(files).collect(), pointers, lacks_file_host }
}

/// The indexes that uv is set to use, and its default if none of them replaces that.
async fn uv(tools: &Tools) -> (Vec<Place>, Option<Place>) {
    // `--show-settings` prints them and stops before the command begins.
    let (settings, help) = tokio::join!(
        tools.ask("uv", &["pip", "install", "--show-settings", "none"]),
        tools.ask("uv", &["pip", "install", "--help"]),
    );
    let settings: String = settings.unwrap_or_default().split_whitespace().collect();
    let indexes = settings
        .split("indexes:[")
        .nth(1)
        .and_then(|rest| rest.split("flat_index:").next())
        .unwrap_or_default();
    let given =
        indexes.split("given:Some(\"").skip(1).filter_map(|rest| Place::parse(rest.split('"').next()?));
    let default =
        default_after(help.as_deref(), "--default-index <").filter(|_| !indexes.contains("default:true"));
    (given.collect(), default)
}

/// The URL that a help text gives as an option's default.
fn default_after(help: Option<&str>, option: &str) -> Option<Place> {
    let (_, described) = help?.split_once(option)?;
    urls(described.split_once("default")?.1.split(')').next()?).into_iter().next()
}

fn urls(text: &str) -> Vec<Place> {
    text.split_whitespace()
        .filter_map(|word| Place::parse(word.trim_matches(['\'', '"', '<', '>'])))
        .collect()
}

/// cargo has no stable command that prints its settings, so this reads its own folder.
fn cargo() -> Vec<Place> {
    let home = variable("CARGO_HOME").map(PathBuf::from).or_else(|| Some(dirs::home_dir()?.join(".cargo")));
    let Some(home) = home.filter(|home| home.is_absolute()) else { return Vec::new() };
    let config =
        ["config", "config.toml"].into_iter().find_map(|name| fs::read_to_string(home.join(name)).ok());
    let config: toml::Table = config.and_then(|text| text.parse().ok()).unwrap_or_default();
    let listed = [("registries", "index"), ("source", "registry")].into_iter().flat_map(|(table, key)| {
        let entries =
            config.get(table).and_then(toml::Value::as_table).into_iter().flat_map(toml::Table::values);
        entries.filter_map(move |entry| Some(entry.get(key)?.as_str()?.to_owned()))
    });
    let variables = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let variables =
        variables.filter(|name| name.starts_with("CARGO_REGISTRIES_") && name.ends_with("_INDEX"));
    let listed = listed.chain(variables.filter_map(|name| variable(&name)));
    let mut places: Vec<Place> =
        listed.filter_map(|url| Place::parse(url.strip_prefix("sparse+")?)).collect();

    // Each index that cargo has used has a folder `HOST-HASH`, whose `config.json` says where crates are.
    let mut folders: Vec<PathBuf> = fs::read_dir(home.join("registry/index"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    folders.sort();
    let configured = places.clone();
    for (index, downloads) in folders.iter().filter_map(|folder| cached(folder)) {
        if !configured.iter().any(|place| place.origin.host == index.origin.host) {
            places.push(index);
        }
        places.push(downloads);
    }
    places
}

fn cached(folder: &std::path::Path) -> Option<(Place, Place)> {
    let (host, _) = folder.file_name()?.to_str()?.rsplit_once('-')?;
    let config: serde_json::Value =
        serde_json::from_slice(&fs::read(folder.join("config.json")).ok()?).ok()?;
    let mut downloads = Place::parse(config.get("dl")?.as_str()?)?;
    // From a marker such as `{crate}` on, the path differs for each crate.
    downloads.path =
        downloads.path.split('/').take_while(|segment| !segment.contains('{')).collect::<Vec<_>>().join("/");
    Some((Place::parse(&format!("https://{host}"))?, downloads))
}
