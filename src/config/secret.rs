//! `credential = { … }`: where a connection's secret comes from.

use std::{
    path::{Path, PathBuf},
    str::FromStr,
    time::Duration,
};

use http::uri::PathAndQuery;

use super::{
    Problem, beside,
    discreet::{Field, Fields, Node, Written},
};
use crate::model::{Origin, Scheme, Target};

/// Long enough for a person to answer a password manager's prompt.
const COMMAND_TIMEOUT: Duration = Duration::from_mins(1);
const GITHUB_API: &str = "https://api.github.com";

#[derive(Clone, Debug, PartialEq)]
pub enum SecretSource {
    /// The values of these variables, joined with `:`.
    Env(Vec<String>),
    File(PathBuf),
    Command(SecretCommand),
    OAuth(Box<OAuth>),
    Google(Google),
    GitHubApp(GitHubApp),
}

#[derive(Clone, Debug, PartialEq)]
pub struct SecretCommand {
    /// An absolute path, or a bare name.
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub folder: PathBuf,
    pub ttl: Option<Duration>,
    pub timeout: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OAuth {
    pub token_url: Endpoint,
    pub client_id: String,
    /// `Env`, `File` or `Command`. A public client has none.
    pub client_secret: Option<SecretSource>,
    pub refresh_token: Option<PathBuf>,
    pub scope: Option<String>,
    pub audience: Option<String>,
    pub secret_in_body: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Google {
    pub key_file: PathBuf,
    pub scope: String,
    pub subject: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GitHubApp {
    pub app_id: String,
    pub key_file: PathBuf,
    pub token_url: Endpoint,
}

/// Where tokens are issued. It is always HTTPS.
#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint {
    pub origin: Origin,
    pub path: PathAndQuery,
}

impl FromStr for Endpoint {
    /// The URL parser's own error would quote a password in the URL.
    type Err = &'static str;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        let target = url.parse::<Target>().ok().filter(|target| target.origin.scheme == Scheme::Https);
        let target = target.ok_or("must be an `https://` URL, with no user or password in it")?;
        Ok(Self { path: target.path_and_query().clone(), origin: target.origin })
    }
}

impl SecretSource {
    /// Every variable that holds one of its secrets. What a command reads for itself can't be known.
    pub fn variables(&self) -> Vec<&str> {
        match self {
            Self::Env(names) => names.iter().map(String::as_str).collect(),
            Self::OAuth(oauth) => oauth.client_secret.iter().flat_map(Self::variables).collect(),
            Self::File(_) | Self::Command(_) | Self::Google(_) | Self::GitHubApp(_) => Vec::new(),
        }
    }

    /// Every file that holds one of its secrets. What a command reads for itself can't be known.
    pub fn files(&self) -> Vec<&Path> {
        match self {
            Self::File(path)
            | Self::Google(Google { key_file: path, .. })
            | Self::GitHubApp(GitHubApp { key_file: path, .. }) => vec![path],
            Self::OAuth(oauth) => oauth
                .client_secret
                .iter()
                .flat_map(Self::files)
                .chain(oauth.refresh_token.as_deref())
                .collect(),
            Self::Env(_) | Self::Command(_) => Vec::new(),
        }
    }
}

pub(super) fn compile(node: &Node, config: &Path) -> Result<SecretSource, Problem> {
    let kinds = ["env", "file", "command", "oauth", "google", "github_app"];
    source(Field { key: "credential", node }, &kinds, &["ttl", "timeout"], config)
}

/// A secret that lies ready in a variable or a file.
pub(super) fn stored(field: Field<'_>, config: &Path) -> Result<SecretSource, Problem> {
    source(field, &["env", "file"], &[], config)
}

/// One of `kinds`. `options` are the keys that may stand beside a `command`.
fn source(
    whole: Field<'_>,
    kinds: &[&str],
    options: &[&str],
    config: &Path,
) -> Result<SecretSource, Problem> {
    let fields =
        pointer(whole, "`{ env = \"NAME\" }` or `{ file = \"PATH\" }`")?.table(&[kinds, options].concat())?;
    let given: Vec<_> = kinds.iter().filter_map(|kind| fields.get(kind)).collect();
    let [kind] = given[..] else {
        return Err(whole.problem(format_args!("takes exactly one of {}", super::problem::listed(kinds))));
    };
    if let Some(option) = options.iter().find_map(|key| fields.get(key)).filter(|_| kind.key != "command") {
        return Err(option.problem("goes only with `command`"));
    }
    match kind.key {
        "env" => variables(kind).map(SecretSource::Env),
        "file" => path(kind, config).map(SecretSource::File),
        "command" => command(kind, &fields, config).map(SecretSource::Command),
        "oauth" => oauth(kind, config).map(|oauth| SecretSource::OAuth(oauth.into())),
        "google" => google(kind, config).map(SecretSource::Google),
        _ => github_app(kind, config).map(SecretSource::GitHubApp),
    }
}

fn pointer<'a>(field: Field<'a>, example: &str) -> Result<Field<'a>, Problem> {
    match field.node.get_ref() {
        Written::Table(_) => Ok(field),
        _ => Err(field
            .problem("says where its secret is, and never holds it")
            .help(format!("write {example}"))),
    }
}

fn variables(field: Field<'_>) -> Result<Vec<String>, Problem> {
    let names = field.texts()?;
    if !names.iter().copied().all(is_variable) {
        return Err(field
            .problem("takes a variable's name, and never its value")
            .help("write `env = \"NAME\"`"));
    }
    Ok(names.into_iter().map(str::to_owned).collect())
}

/// Later errors name the variable, so a token that was pasted in its place must not pass for one.
fn is_variable(name: &str) -> bool {
    let is_random = |word: &str| {
        word.len() >= 20 && word.contains(|c: char| c.is_ascii_digit()) && word.contains(char::is_lowercase)
    };
    !name.contains(['$', '=', '\0']) && !name.split('_').any(is_random)
}

fn path(field: Field<'_>, config: &Path) -> Result<PathBuf, Problem> {
    let text = field.text()?;
    // Errors about a file quote its path.
    if text.contains(char::is_control) || text.starts_with('{') || text.contains("PRIVATE KEY") {
        return Err(field.problem("takes a file's path, and never its content"));
    }
    Ok(beside(config, text))
}

fn command(field: Field<'_>, fields: &Fields<'_>, config: &Path) -> Result<SecretCommand, Problem> {
    let (program, arguments) = match field.node.get_ref() {
        Written::List(words) => {
            let (node, rest) = words.split_first().ok_or_else(|| field.problem("is empty"))?;
            let argument = |node: &Node| match node.get_ref() {
                Written::Text(text) => Ok(text.clone()),
                _ => Err(Field { node, ..field }.problem("takes strings in quotes")),
            };
            (Field { node, ..field }.text()?, rest.iter().map(argument).collect::<Result<_, _>>()?)
        }
        _ => ("/bin/sh", vec!["-c".to_owned(), field.text()?.to_owned()]),
    };
    Ok(SecretCommand {
        program: if program.contains('/') { beside(config, program) } else { program.into() },
        arguments,
        folder: beside(config, "."),
        ttl: fields.get("ttl").map(Field::period).transpose()?,
        timeout: fields.get("timeout").map_or(Ok(COMMAND_TIMEOUT), Field::period)?,
    })
}

fn oauth(whole: Field<'_>, config: &Path) -> Result<OAuth, Problem> {
    let known = ["token_url", "client_id", "client_secret", "refresh_token", "scope", "audience", "auth"];
    let fields = whole.table(&known)?;
    let client_secret = |field| source(field, &["env", "file", "command"], &["timeout"], config);
    let refresh_token =
        |field| path(pointer(field, "`{ file = \"PATH\" }`")?.table(&["file"])?.require("file")?, config);
    let in_body = |field: Field<'_>| match field.text()?.to_lowercase().as_str() {
        "basic" => Ok(false),
        "body" => Ok(true),
        _ => Err(field.problem("is either `\"basic\"` or `\"body\"`")),
    };
    let url = fields.require("token_url")?;
    let oauth = OAuth {
        token_url: url.text()?.parse().map_err(|why| url.problem(why))?,
        client_id: fields.require("client_id")?.id()?,
        client_secret: fields.get("client_secret").map(client_secret).transpose()?,
        refresh_token: fields.get("refresh_token").map(refresh_token).transpose()?,
        scope: fields.get("scope").map(Field::texts).transpose()?.map(|scopes| scopes.join(" ")),
        audience: fields.get("audience").map(Field::id).transpose()?,
        secret_in_body: fields.get("auth").map_or(Ok(false), in_body)?,
    };
    if oauth.client_secret.is_none() && oauth.refresh_token.is_none() {
        return Err(whole.problem("needs `client_secret`, `refresh_token` or both"));
    }
    Ok(oauth)
}

fn google(whole: Field<'_>, config: &Path) -> Result<Google, Problem> {
    let fields = whole.table(&["key_file", "scopes", "subject"])?;
    Ok(Google {
        key_file: path(fields.require("key_file")?, config)?,
        scope: fields.require("scopes")?.texts()?.join(" "),
        subject: fields.get("subject").map(Field::id).transpose()?,
    })
}

fn github_app(whole: Field<'_>, config: &Path) -> Result<GitHubApp, Problem> {
    let fields = whole.table(&["app_id", "installation", "key_file", "api"])?;
    let installation = fields.require("installation")?;
    let id: u64 = installation.id()?.parse().map_err(|_| installation.problem("takes a number"))?;
    let api = fields.get("api");
    let base = api.map_or(Ok(GITHUB_API), Field::text)?.trim_end_matches('/');
    let url = format!("{base}/app/installations/{id}/access_tokens");
    Ok(GitHubApp {
        app_id: fields.require("app_id")?.id()?,
        key_file: path(fields.require("key_file")?, config)?,
        token_url: url.parse().map_err(|why| api.unwrap_or(whole).problem(why))?,
    })
}
