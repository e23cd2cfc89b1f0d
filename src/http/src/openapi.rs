//! Routes that describe themselves, so that the OpenAPI document cannot leave one out.

use axum::Router;
use axum::handler::Handler;
use axum::http::Method;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodFilter, get, on};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};
use windrose_core::control::Control;

use crate::Root;
use crate::consistency::{IsPublishing, with_catch_up};
use crate::problem::{PROBLEM_TYPE, ProblemBody};

const DOCUMENT: &str = "/api/v1/openapi.json";
const JSON: &str = "application/json";
/// This stands for the rest of a path, which may be empty.
const CHANNEL: &str = "/{channel}";

/// One method on one path.
#[derive(Clone)]
pub struct Operation {
    method: Method,
    path: String,
    described: Value,
}

impl Operation {
    /// Any operation may answer with a problem.
    pub fn new(method: Method, path: &str, summary: &str) -> Self {
        let named = path
            .split('/')
            .filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |name: &str| {
            json!({
                "name": name,
                "in": "path",
                "required": true,
                "schema": {"type": "string"},
            })
        };
        let parameters: Vec<Value> = named.map(parameter).collect();
        let problem = json!({"$ref": "#/components/responses/Problem"});
        let described = json!({
            "summary": summary,
            "parameters": parameters,
            "responses": {"4XX": problem, "503": problem},
        });
        Self {
            method,
            path: path.into(),
            described,
        }
    }

    /// Each field of `T` is a parameter.
    #[must_use]
    pub fn query<T: JsonSchema>(mut self) -> Self {
        let schema = schema_of::<T>(SchemaSettings::draft2020_12());
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = schema["required"]
                .as_array()
                .is_some_and(|names| names.contains(&json!(name)));
            self = self.parameter(
                json!({"name": name, "in": "query", "required": is_required, "schema": field}),
            );
        }
        self
    }

    #[must_use]
    pub fn header(self, name: &str, meaning: &str) -> Self {
        self.parameter(json!({
            "name": name,
            "in": "header",
            "description": meaning,
            "schema": {"type": "string"},
        }))
    }

    #[must_use]
    pub fn takes<T: JsonSchema>(self) -> Self {
        self.takes_as::<T>(JSON)
    }

    #[must_use]
    pub fn takes_as<T: JsonSchema>(mut self, media_type: &str) -> Self {
        self.described["requestBody"]["content"][media_type]["schema"] =
            schema_of::<T>(SchemaSettings::draft2020_12());
        self
    }

    #[must_use]
    pub fn gives<T: JsonSchema>(self, status: u16, meaning: &str) -> Self {
        self.gives_as::<T>(status, JSON, meaning)
    }

    /// The answer is a page of a list, which is held under `name`.
    #[must_use]
    pub fn gives_list<T: JsonSchema>(self, name: &str) -> Self {
        let properties = json!({name: written_schema_of::<Vec<T>>(), "next": {"type": "string"}});
        let schema = json!({"type": "object", "required": [name], "properties": properties});
        self.answer(
            200,
            JSON,
            "A page. With `next`, ask again `after` it.",
            schema,
        )
    }

    #[must_use]
    pub fn gives_as<T: JsonSchema>(self, status: u16, media_type: &str, meaning: &str) -> Self {
        self.answer(status, media_type, meaning, written_schema_of::<T>())
    }

    #[must_use]
    pub fn gives_nothing(mut self, status: u16, meaning: &str) -> Self {
        self.described["responses"][status.to_string()]["description"] = meaning.into();
        self
    }

    fn answer(mut self, status: u16, media_type: &str, meaning: &str, schema: Value) -> Self {
        self.described["responses"][status.to_string()]["content"][media_type]["schema"] = schema;
        self.gives_nothing(status, meaning)
    }

    fn parameter(mut self, parameter: Value) -> Self {
        if let Some(parameters) = self.described["parameters"].as_array_mut() {
            parameters.push(parameter);
        }
        self
    }
}

#[derive(Clone)]
pub struct Routes<S = ()> {
    router: Router<S>,
    operations: Vec<Operation>,
    root: Root,
    publishing: Vec<IsPublishing>,
}

impl<S: Clone + Send + Sync + 'static> Default for Routes<S> {
    fn default() -> Self {
        Router::new().into()
    }
}

/// These routes stay out of the OpenAPI document, since another protocol's own documents describe
/// them.
impl<S> From<Router<S>> for Routes<S> {
    fn from(router: Router<S>) -> Self {
        Self {
            router,
            operations: Vec::new(),
            root: Root::default(),
            publishing: Vec::new(),
        }
    }
}

impl<S: Clone + Send + Sync + 'static> Routes<S> {
    #[must_use]
    pub fn on<T: 'static>(mut self, handler: impl Handler<T, S>, operation: Operation) -> Self {
        let method = MethodFilter::try_from(operation.method.clone()).unwrap_or(MethodFilter::GET);
        let served = on(method, handler);
        let paths = match operation.path.strip_suffix(CHANNEL) {
            Some(prefix) => vec![format!("{prefix}/"), format!("{prefix}/{{*channel}}")],
            None => vec![operation.path.clone()],
        };
        for path in paths {
            self.router = self.router.route(&path, served.clone());
        }
        self.operations.push(operation);
        self
    }

    /// Names the paths at which a POST or a PUT only publishes, and so rests on nothing but the policy and mirrors. In a
    /// cluster, such a request does not wait to catch up with the other gateways.
    #[must_use]
    pub fn publishing_at(mut self, is_publishing: fn(&str) -> bool) -> Self {
        self.publishing.push(is_publishing);
        self
    }

    #[must_use]
    pub fn merge(mut self, other: impl Into<Self>) -> Self {
        let Self {
            router,
            operations,
            root,
            publishing,
        } = other.into();
        self.publishing.extend(publishing);
        self.operations.extend(operations);
        Self {
            router: self.router.merge(router),
            root: self.root.merge(root),
            ..self
        }
    }

    pub fn with_state(self, state: S) -> Routes {
        Routes {
            router: self.router.with_state(state),
            operations: self.operations,
            root: self.root,
            publishing: self.publishing,
        }
    }
}

impl From<Root> for Routes {
    fn from(root: Root) -> Self {
        Self {
            root,
            ..Self::default()
        }
    }
}

impl Routes {
    /// Builds the router, and adds the route that serves the OpenAPI document.
    pub fn finish(self, control: Control) -> Router {
        let schema = written_schema_of::<ProblemBody>();
        let problem = json!({
            "description": "RFC 9457",
            "content": {PROBLEM_TYPE: {"schema": schema}},
        });
        let mut document = json!({
            "openapi": "3.1.0",
            "info": {"title": "Windrose", "version": env!("CARGO_PKG_VERSION")},
            "security": [{"token": []}, {}],
            "components": {
                "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
                "responses": {"Problem": problem},
            },
        });
        for operation in self.operations {
            let method = operation.method.as_str().to_ascii_lowercase();
            document["paths"][operation.path][method] = operation.described;
        }
        let document = axum::body::Bytes::from(document.to_string());
        let describe = get(async move || ([(CONTENT_TYPE, JSON)], document));
        let router = self.root.add_to(self.router).route(DOCUMENT, describe);
        with_catch_up(router, control, self.publishing)
    }
}

fn written_schema_of<T: JsonSchema>() -> Value {
    schema_of::<T>(SchemaSettings::draft2020_12().for_serialize())
}

fn schema_of<T: JsonSchema>(mut settings: SchemaSettings) -> Value {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings
        .into_generator()
        .into_root_schema_for::<T>()
        .to_value()
}
