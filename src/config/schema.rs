//! JSON Schemas for editors, derived from the types that read the files.
//!
//! The types here stand for the values that are read as any TOML and checked afterwards.

use std::{borrow::Cow, collections::BTreeMap};

use schemars::{
    JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema, transform::RecursiveTransform,
};
use serde_json::{Value, json};

use super::values::{Either, List, Period, Size, Spanned, Word};

pub fn config() -> Schema {
    of::<super::file::File>("Viewgate config")
}

pub fn suite() -> Schema {
    of::<super::suite::SuiteFile>("Viewgate policy tests")
}

/// Families are written out before a pack's types see it, so their keys are added here.
pub fn pack() -> Schema {
    let mut schema = of::<super::pack::PackFile>("Viewgate pack");
    let list = json!({ "$ref": "#/definitions/List" });
    let variables = json!({ "type": "object", "additionalProperties": list });
    let members = json!({ "members": { "type": "array", "items": variables } });
    let family = json!({ "type": "object", "properties": members, "additionalProperties": list });
    let additions = [
        ("/properties", "family", json!({ "type": "object", "additionalProperties": family })),
        ("/definitions/OperationEntry/properties", "each", list.clone()),
        ("/definitions/GroupEntry/properties", "each", list),
    ];
    for (place, key, value) in additions {
        schema.pointer_mut(place).into_iter().for_each(|properties| properties[key] = value.clone());
    }
    // In a family's entry, any word may be a variable.
    for word in ["Reach", "Checked"] {
        if let Some(words) = schema.pointer_mut(&format!("/definitions/{word}")) {
            *words = json!({ "anyOf": [words.take(), { "type": "string", "pattern": "^\\$[a-z]+$" }] });
        }
    }
    schema
}

/// Draft 7, which editors' TOML support reads.
fn of<T: JsonSchema>(title: &str) -> Schema {
    let settings = SchemaSettings::draft07().with_transform(RecursiveTransform(without_null));
    let mut schema = settings.into_generator().into_root_schema_for::<T>();
    schema.insert("title".into(), title.into());
    schema
}

/// TOML has no null, so an editor must not offer it.
fn without_null(schema: &mut Schema) {
    for key in ["type", "anyOf"] {
        if let Some(Value::Array(choices)) = schema.get_mut(key) {
            choices.retain(|choice| choice != "null" && choice.get("type").is_none_or(|kind| kind != "null"));
        }
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}

pub(super) type Map<T> = BTreeMap<String, T>;
pub(super) type Any = Value;

/// Says in JSON Schema what a type accepts.
macro_rules! described {
    ($kind:ident, |$generator:ident| $schema:tt) => {
        impl JsonSchema for $kind {
            fn schema_name() -> Cow<'static, str> {
                stringify!($kind).into()
            }

            fn json_schema($generator: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

described!(List, |_generator| { "type": ["string", "array"], "items": { "type": "string" } });

described!(Period, |_generator| {
    "description": "A length of time, such as 45s, 1h30m or 7d",
    "type": "string",
    "pattern": "^ *([0-9].*[A-Za-z]|[Pp].*|[0-9]+:[0-9:.]+) *$",
});

described!(Size, |_generator| {
    "description": "Bytes, such as 4096, \"256KiB\" or \"20MB\"",
    "type": ["integer", "string"],
    "minimum": 0,
    "pattern": "^ *[0-9.]+ *([KkMmGgTt][Ii]?)?[Bb]? *$",
});

pub(super) struct Values;
described!(Values, |_generator| {
    "type": ["string", "number", "boolean", "array"],
    "items": { "type": ["string", "number", "boolean"] },
});

pub(super) struct Condition;
described!(Condition, |generator| {
    "description": "A glob, a list of globs, or numeric bounds",
    "anyOf": [generator.subschema_for::<Values>(), {
        "type": "object",
        "properties": { "min": { "type": "number" }, "max": { "type": "number" } },
        "additionalProperties": false,
        "minProperties": 1,
    }],
});

/// TOML reads `user.login = "x"` as a table in a table.
pub(super) struct FieldCondition;
described!(FieldCondition, |generator| {
    "anyOf": [generator.subschema_for::<Condition>(), generator.subschema_for::<Map<FieldCondition>>()],
});

pub(super) struct TextOrFalse;
described!(TextOrFalse, |_generator| { "anyOf": [{ "type": "string" }, { "const": false }] });

pub(super) struct Fields;
described!(Fields, |_generator| { "anyOf": [{ "type": "array", "items": { "type": "string" } }, { "const": "all" }] });

pub(super) struct Stored;
described!(Stored, |_generator| {
    "type": "object",
    "properties": { "env": { "type": "string" }, "file": { "type": "string" } },
    "additionalProperties": false,
    "minProperties": 1,
    "maxProperties": 1,
});

pub(super) struct TextOrStored;
described!(TextOrStored, |generator| { "anyOf": [{ "type": "string" }, generator.subschema_for::<Stored>()] });

pub(super) struct Credential;
described!(Credential, |generator| { "anyOf": [{ "const": "client" }, source(generator, true)] });

/// Only a connection's own credential `may_issue` tokens; an OAuth client's secret can't.
fn source(generator: &mut SchemaGenerator, may_issue: bool) -> Value {
    let table = |properties: Value, required: &[&str]| json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false });
    let (list, period) = (generator.subschema_for::<List>(), generator.subschema_for::<Period>());
    let (text, id) = (json!({ "type": "string" }), json!({ "type": ["string", "integer"] }));
    let file = table(json!({ "file": text }), &["file"]);
    let mut command = table(json!({ "command": list, "timeout": period }), &["command"]);
    let mut issuers = Vec::new();
    if may_issue {
        command["properties"]["ttl"] = period.into();
        let oauth = json!({
            "token_url": text, "client_id": id, "client_secret": source(generator, false), "refresh_token": file,
            "scope": list, "audience": id, "auth": { "enum": ["basic", "body"] },
        });
        let google = json!({ "key_file": text, "scopes": list, "subject": id });
        let app = json!({ "app_id": id, "installation": id, "key_file": text, "api": text });
        issuers = vec![
            table(json!({ "oauth": table(oauth, &["token_url", "client_id"]) }), &["oauth"]),
            table(json!({ "google": table(google, &["key_file", "scopes"]) }), &["google"]),
            table(
                json!({ "github_app": table(app, &["app_id", "installation", "key_file"]) }),
                &["github_app"],
            ),
        ];
    }
    json!({ "anyOf": ([vec![table(json!({ "env": list }), &["env"]), file, command], issuers].concat()) })
}

/// A wrapper that is written as what it holds.
macro_rules! see_through {
    ($wrapper:ident) => {
        impl<T: JsonSchema> JsonSchema for $wrapper<T> {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                T::schema_name()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                generator.subschema_for::<T>()
            }
        }
    };
}

see_through!(Spanned);
see_through!(Word);

impl<S: JsonSchema, L: JsonSchema> JsonSchema for Either<S, L> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("{} or {}", S::schema_name(), L::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<S>(), generator.subschema_for::<L>()] })
    }
}
