//! The settings' JSON Schema, for editors.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use windrose_core::model::LinkSettings;
use windrose_core::policy::{ChannelSettings, DefaultSubscription, PrincipalSettings};

use super::sections::{Identity, Metrics, TopLevel};
use super::store::StoreTable;
use crate::adapters;
use crate::logging::LogSettings;

pub(crate) fn schema() -> Value {
    let generator = &mut SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .into_generator();
    let mut link = of::<LinkSettings>(generator);
    let mut kinds = Vec::new();
    link["additionalProperties"] = false.into();
    for (kind, [own, of_links]) in adapters::schemas(generator) {
        let mut own = own.to_value();
        own["properties"]["type"] = json!({"const": kind});
        let mut required = own["required"].as_array().cloned().unwrap_or_default();
        required.push("type".into());
        own["required"] = required.into();
        kinds.push(own);
        if let Some(Value::Object(properties)) = of_links.get("properties") {
            for (key, schema) in properties {
                link["properties"][key] = schema.clone();
            }
        }
    }
    let named = |schema: Value| json!({"type": "object", "additionalProperties": schema});
    let mut root = of::<TopLevel>(generator);
    for (table, schema) in [
        ("store", of::<StoreTable>(generator)),
        ("http", of::<windrose_http::Settings>(generator)),
        ("metrics", of::<Metrics>(generator)),
        ("log", of::<LogSettings>(generator)),
        ("identity", of::<Identity>(generator)),
        ("directory", of::<windrose_ldap::Settings>(generator)),
        ("principal", named(of::<PrincipalSettings>(generator))),
        ("channel", named(of::<ChannelSettings>(generator))),
        (
            "default_subscription",
            named(of::<DefaultSubscription>(generator)),
        ),
        ("adapter", named(json!({"oneOf": kinds}))),
        ("link", named(link)),
        ("hook", named(of::<windrose_queue::HookSettings>(generator))),
    ] {
        root["properties"][table] = schema;
    }
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "Windrose's settings".into();
    if let Some(members) = root.as_object_mut() {
        members.remove("description");
    }
    root
}

fn of<T: JsonSchema>(generator: &mut SchemaGenerator) -> Value {
    T::json_schema(generator).to_value()
}
