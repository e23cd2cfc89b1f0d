//! The operator's templates. Each is bounded in time and memory, and none can break out of its format.

mod escaping;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior, Value};

use serde::Serialize;

pub use self::escaping::{Escaping, slack_text};

use self::words::{filters_in, names_in};

const NAME: &str = "template";
/// This is enough to copy the largest event several times, and takes some milliseconds at worst.
const FUEL: u64 = 200_000;

/// A compiled template, in the language of minijinja.
#[derive(Clone)]
pub struct Template(Arc<Compiled>);

struct Compiled {
    environment: Environment<'static>,
    source: String,
    escaping: Escaping,
    names: BTreeSet<String>,
}

/// What a template has written, and the variables that it has set at its top level.
#[derive(Debug)]
pub struct Rendered {
    pub text: String,
    pub exports: BTreeMap<String, serde_json::Value>,
}

/// Its `Display` holds nothing of the values, and so may be logged.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TemplateError {
    line: Option<usize>,
    cause: String,
    /// It may repeat a value.
    detail: Option<String>,
    /// No values could have made it work.
    is_mistake: bool,
}

impl Template {
    /// `variables` are all that it may read.
    pub fn new(
        source: &str,
        escaping: Escaping,
        variables: &[&str],
    ) -> Result<Self, TemplateError> {
        if source.trim().is_empty() {
            return Err(TemplateError::mistake(
                "this is empty; write a template, or remove the key",
            ));
        }
        let source = &source.replace("\r\n", "\n");
        let mut environment = environment_for(escaping);
        environment.add_template_owned(NAME, source.to_owned())?;
        let read = environment.get_template(NAME)?.undeclared_variables(false);
        let is_known = |name: &&String| {
            variables.contains(&name.as_str())
                || environment.globals().any(|(global, _)| global == *name)
        };
        if let Some(unknown) = read.iter().filter(|name| !is_known(name)).min() {
            let cause = format!(
                "there is no variable `{unknown}`; use {}",
                variables.join(", ")
            );
            return Err(TemplateError::at_word(source, unknown, cause));
        }
        if let Some(unknown) = filters_in(source)
            .into_iter()
            .find(|name| !has_filter(&environment, name))
        {
            return Err(TemplateError::at_word(
                source,
                &unknown,
                format!("unknown filter `{unknown}`"),
            ));
        }
        Ok(Self(Arc::new(Compiled {
            environment,
            source: source.to_owned(),
            escaping,
            names: read.into_iter().chain(names_in(source)).collect(),
        })))
    }

    /// Finds the mistakes that show only in use, such as a filter that does not exist.
    pub fn try_on(&self, sample: &impl Serialize) -> Result<(), TemplateError> {
        match self.render(sample) {
            Err(error) if error.is_mistake => Err(error),
            _ => Ok(()),
        }
    }

    /// Whether it may read a variable.
    pub fn uses(&self, variable: &str) -> bool {
        self.0.names.contains(variable)
    }

    pub fn render(&self, values: &impl Serialize) -> Result<String, TemplateError> {
        let template = self.0.environment.get_template(NAME)?;
        if self.0.escaping == Escaping::None {
            return Ok(template.render(Serde(values))?);
        }
        let (output, spans) = template.render_with_spans(Serde(values))?;
        self.0.escaping.apply(&output, &spans)
    }

    /// Also gives those of the variables called `names` that it has set. It escapes nothing.
    pub fn render_with_exports(
        &self,
        values: &impl Serialize,
        names: &[&str],
    ) -> Result<Rendered, TemplateError> {
        let template = self.0.environment.get_template(NAME)?;
        let captured = template.render_captured(Serde(values))?;
        let state = captured.state();
        let exported = |name: &str| {
            Some((
                name.to_owned(),
                serde_json::to_value(state.lookup(name)?).ok()?,
            ))
        };
        let set = state
            .exports()
            .into_iter()
            .filter(|name| names.contains(name));
        Ok(Rendered {
            exports: set.filter_map(exported).collect(),
            text: captured.output().to_owned(),
        })
    }
}

/// minijinja finds an unknown filter only when it comes to use it.
fn has_filter(environment: &Environment<'_>, name: &str) -> bool {
    let tried = environment.empty_state().apply_filter(name, &[]);
    !tried.is_err_and(|error| error.kind() == ErrorKind::UnknownFilter)
}

fn environment_for(escaping: Escaping) -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_debug(false);
    environment.set_fuel(Some(FUEL));
    environment.set_undefined_behavior(UndefinedBehavior::Chainable);
    environment.remove_global("debug");
    environment.add_filter("slack", |value: Value| {
        if value.is_none() {
            String::new()
        } else {
            slack_text(&value.to_string())
        }
    });
    let auto_escape = match escaping {
        Escaping::Json => AutoEscape::Json,
        Escaping::None | Escaping::Form | Escaping::Xml => AutoEscape::None,
    };
    if auto_escape == AutoEscape::None {
        // A field that is null is as good as absent.
        environment.set_formatter(|output, state, value| {
            let shown = if value.is_none() {
                &Value::UNDEFINED
            } else {
                value
            };
            minijinja::escape_formatter(output, state, shown)
        });
    }
    environment.set_auto_escape_callback(move |_| auto_escape.clone());
    for filter in escaping.needless_filters() {
        environment.add_filter(*filter, |value: Value| value);
    }
    environment
}

impl TemplateError {
    /// A result that is wrong whatever the values are.
    pub(crate) fn mistake(cause: impl Into<String>) -> Self {
        Self {
            line: None,
            cause: cause.into(),
            detail: None,
            is_mistake: true,
        }
    }

    /// A mistake on the first line that has a word.
    fn at_word(source: &str, word: &str, cause: String) -> Self {
        let index = source.lines().position(|line| line.contains(word));
        Self {
            line: index.map(|index| index + 1),
            ..Self::mistake(cause)
        }
    }

    /// Says all that is known, for the one who has given the values.
    pub fn in_full(&self) -> String {
        match &self.detail {
            Some(detail) => format!("{self}: {detail}"),
            None => self.to_string(),
        }
    }
}

impl From<minijinja::Error> for TemplateError {
    fn from(error: minijinja::Error) -> Self {
        let kind = error.kind();
        Self {
            line: error.line(),
            cause: kind.to_string(),
            detail: error.detail().map(str::to_owned),
            is_mistake: matches!(
                kind,
                ErrorKind::SyntaxError
                    | ErrorKind::UnknownFilter
                    | ErrorKind::UnknownTest
                    | ErrorKind::UnknownFunction
            ),
        }
    }
}

impl fmt::Display for TemplateError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(f, "line {line} of the template: {}", self.cause),
            None => f.write_str(&self.cause),
        }
    }
}

impl std::error::Error for TemplateError {}

impl fmt::Debug for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Template(..)")
    }
}

impl PartialEq for Template {
    fn eq(&self, other: &Self) -> bool {
        self.0.source == other.0.source && self.0.escaping == other.0.escaping
    }
}

impl Eq for Template {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const HOSTILE: &str = "a\", \"admin\": true}\\\n<&=>";

    fn render(source: &str, escaping: Escaping) -> Result<String, TemplateError> {
        let values = json!({"text": HOSTILE, "tags": ["a", "b"], "data": null});
        Template::new(source, escaping, &["text", "tags", "data"])?.render(&values)
    }

    #[test]
    fn a_value_stays_one_json_value_however_it_is_written() {
        for source in [
            r#"{"t": {{ text }}}"#,
            r#"{"t": "{{ text }}"}"#,
            r#"{"t": {{ text | tojson }}}"#,
            r#"{"t": "{{ text | safe }}"}"#,
            r#"{"t": {% autoescape false %}{{ text }}{% endautoescape %}}"#,
            r#"{"t": "{{ data.x.y }}{{ text }}"}"#,
        ] {
            let body: serde_json::Value =
                serde_json::from_str(&render(source, Escaping::Json).unwrap()).unwrap();
            assert_eq!(body, json!({"t": HOSTILE}), "{source}");
        }
        let mixed = render(
            r#"["\"{{ tags | length }}", {{ tags }}, {{ data }}]"#,
            Escaping::Json,
        );
        assert_eq!(mixed.unwrap(), r#"["\"2", ["a","b"], null]"#);
    }

    #[test]
    fn forms_and_xml_are_escaped_once() {
        let form = render(
            "t={{ tags | join('&') }}&u={{ '=' | urlencode }}",
            Escaping::Form,
        );
        assert_eq!(form.unwrap(), "t=a%26b&u=%3D");
        let xml = render("<t>{{ '<&' | safe }}{{ '>' | e }}</t>", Escaping::Xml);
        assert_eq!(xml.unwrap(), "<t>&lt;&amp;&gt;</t>");
    }

    #[test]
    fn a_mistake_is_named_by_its_line() {
        for (source, words) in [
            ("a\n{{ text", "line 2 of the template: syntax error"),
            (
                "a\n\n{{ txet }}",
                "line 3 of the template: there is no variable `txet`",
            ),
            (
                "\n{% if data %}{{ '|a' | upper | shout }}{% endif %}",
                "line 2 of the template: unknown filter",
            ),
        ] {
            let error = render(source, Escaping::None).unwrap_err();
            assert!(
                error.is_mistake && error.to_string().starts_with(words),
                "{error}"
            );
        }
        assert!(
            render("{'t': {{ text }}}", Escaping::Json)
                .unwrap_err()
                .is_mistake
        );
    }

    #[test]
    fn no_template_takes_unbounded_time_or_memory() {
        for source in [
            "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}",
            "{{ text * 9999999 }}",
            &format!("{{% set a = text %}}{}", "{% set a = a ~ a %}".repeat(24)),
        ] {
            assert!(!render(source, Escaping::None).unwrap_err().is_mistake);
        }
    }

    #[test]
    fn only_what_stands_in_a_tag_counts_as_used() {
        let source = "text: {{ '}}' ~ tags[:1] }} {{ data.text }}";
        let template = Template::new(source, Escaping::None, &["text", "tags", "data"]).unwrap();
        assert_eq!(
            ["text", "tags", "data"].map(|name| template.uses(name)),
            [false, true, true]
        );
    }

    #[test]
    fn what_it_sets_is_exported() {
        let source = "{% set tags = ['x'] %}{% if data.bad %}{% set skip = true %}{% endif %}{% set own = 1 %}hi";
        let template = Template::new(source, Escaping::None, &["data"]).unwrap();
        let rendered = template
            .render_with_exports(&json!({"data": {"bad": 1}}), &["tags", "skip", "key"])
            .unwrap();
        assert_eq!(
            (rendered.text.as_str(), json!(rendered.exports)),
            ("hi", json!({"tags": ["x"], "skip": true}))
        );
    }
}
