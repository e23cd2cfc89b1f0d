//! Data forms (XEP-0004): showing a value as one, and changing it by one.

use tokio_xmpp::parsers::ns;

use crate::xml::{Build, Element, element};

#[derive(Debug, thiserror::Error)]
#[error("{var} cannot be {given:?}")]
pub(super) struct InvalidValue {
    var: &'static str,
    given: String,
}

/// This holds the fields of a form that came in. A field's values are joined by line breaks.
pub(super) struct SubmittedForm {
    pub(super) is_cancelled: bool,
    fields: Vec<(String, String)>,
}

impl SubmittedForm {
    pub(super) fn within(parent: &Element) -> Option<Self> {
        let form = parent.get_child("x", ns::DATA_FORMS)?;
        let read = |field: &Element| {
            let values: Vec<String> = field
                .children()
                .filter(|it| it.name() == "value")
                .map(Element::text)
                .collect();
            Some((
                field.attr("var")?.to_owned(),
                values.join("\n").trim().to_owned(),
            ))
        };
        let fields = form
            .children()
            .filter(|child| child.name() == "field")
            .filter_map(read)
            .collect();
        Some(Self {
            is_cancelled: form.attr("type") == Some("cancel"),
            fields,
        })
    }

    pub(super) fn get(&self, var: &str) -> Option<&str> {
        self.fields
            .iter()
            .find(|(name, _)| name == var)
            .map(|(_, value)| value.as_str())
    }

    /// Returns whether the form claims to be no other kind of form.
    pub(super) fn may_be(&self, form_type: &str) -> bool {
        self.get("FORM_TYPE")
            .is_none_or(|claimed| claimed == form_type)
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.fields.iter().map(|(name, _)| name.as_str());
        names.filter(|name| *name != "FORM_TYPE")
    }

    /// Returns the fields that `known` lacks.
    pub(super) fn unknown<'a, T>(&'a self, known: &'a [Field<T>]) -> impl Iterator<Item = &'a str> {
        self.names()
            .filter(|name| known.iter().all(|field| field.var != *name))
    }

    /// Sets what differs from how `value` shows, so that two fields can show one thing.
    pub(super) fn apply<T: Clone>(&self, known: &[Field<T>], value: &T) -> Result<T, InvalidValue> {
        let mut changed = value.clone();
        for field in known {
            if let Some(given) = self.get(field.var)
                && given != (field.get)(value)
            {
                (field.set)(&mut changed, given).ok_or_else(|| InvalidValue {
                    var: field.var,
                    given: given.to_owned(),
                })?;
            }
        }
        Ok(changed)
    }
}

#[derive(Clone, Copy)]
pub(super) enum FieldKind {
    Switch,
    Line,
    Lines,
    Choice(fn() -> Vec<&'static str>),
}

/// A field shows and sets one part of a `T`.
pub(super) struct Field<T> {
    pub(super) var: &'static str,
    pub(super) label: &'static str,
    pub(super) kind: FieldKind,
    pub(super) get: fn(&T) -> String,
    /// This returns `None` if the field cannot take the value.
    pub(super) set: fn(&mut T, &str) -> Option<()>,
}

impl<T> Field<T> {
    pub(super) fn show(&self, value: &T) -> Element {
        let (kind, choices) = match self.kind {
            FieldKind::Switch => ("boolean", Vec::new()),
            FieldKind::Line => ("text-single", Vec::new()),
            FieldKind::Lines => ("text-multi", Vec::new()),
            FieldKind::Choice(choices) => ("list-single", choices()),
        };
        let shown = (self.get)(value);
        let values = if kind == "text-multi" {
            shown.lines().collect()
        } else if shown.is_empty() {
            Vec::new()
        } else {
            vec![shown.as_str()]
        };
        field(self.var, kind, values)
            .with("label", self.label)
            .with_children(choices.into_iter().map(option))
    }
}

/// `kind` is `form` for one to fill in, and `result` for one to read.
pub(super) fn form(
    kind: &str,
    form_type: &str,
    fields: impl IntoIterator<Item = Element>,
) -> Element {
    element("x", ns::DATA_FORMS)
        .with("type", kind)
        .with_child(field("FORM_TYPE", "hidden", [form_type]))
        .with_children(fields)
}

pub(super) fn field(
    var: &str,
    kind: &str,
    values: impl IntoIterator<Item = impl AsRef<str>>,
) -> Element {
    let values = values.into_iter().map(|text| value(text.as_ref()));
    element("field", ns::DATA_FORMS)
        .with("var", var)
        .with("type", kind)
        .with_children(values)
}

pub(super) fn option(choice: &str) -> Element {
    element("option", ns::DATA_FORMS).with_child(value(choice))
}

fn value(text: &str) -> Element {
    element("value", ns::DATA_FORMS).with_text(text)
}

pub(super) fn switch(is_on: bool) -> String {
    u8::from(is_on).to_string()
}

pub(super) fn read_switch(given: &str) -> Option<bool> {
    match given {
        "1" | "true" => Some(true),
        "0" | "false" | "" => Some(false),
        _ => None,
    }
}

pub(super) fn assign<T>(target: &mut T, value: Option<T>) -> Option<()> {
    *target = value?;
    Some(())
}

pub(super) fn assign_text(target: &mut Option<String>, given: &str) -> Option<()> {
    *target = (!given.is_empty()).then(|| given.to_owned());
    Some(())
}
