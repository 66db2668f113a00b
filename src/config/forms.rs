//! The forms that a setting can be declared with, and the schema of each.

use serde_json::{Value as Json, json};

use super::setting::{Form, Section};
use crate::limit::Kind;
use crate::policy::Attribute;

pub(super) struct Flag;
pub(super) struct Text;
/// A text, with examples.
pub(super) struct TextLike(pub(super) &'static [&'static str]);
/// A pattern that every valid text meets, and examples. `check` has the last word.
pub(super) struct Matching(pub(super) &'static str, pub(super) &'static [&'static str]);
/// From the first to the second.
pub(super) struct Number<N>(pub(super) N, pub(super) N);
/// From 0 to 1.
pub(super) struct Fraction;
pub(super) struct Status(pub(super) u16, pub(super) u16);
pub(super) struct Choice<T: 'static>(pub(super) &'static [(&'static str, T)]);
pub(super) struct Algorithm;
pub(super) struct KeyPart;
/// Bytes, and at least so many.
pub(super) struct Size(pub(super) u64);
pub(super) struct Time;
pub(super) struct TimeOrZero;
/// A rate.
pub(super) struct PerPeriod;
/// A list, or one item alone.
pub(super) struct List(pub(super) &'static dyn Form);
pub(super) struct Either(pub(super) &'static dyn Form, pub(super) &'static dyn Form);
/// A table whose keys are the user's own names.
pub(super) struct Named(pub(super) &'static dyn Form);
/// A table of settings.
pub(super) struct Nested(pub(super) &'static Section);

pub(super) const ADDRESS: TextLike =
    TextLike(&["192.0.2.0/24", "file:office.txt", "url:https://example.com/ranges.json"]);
pub(super) const METHOD: TextLike = TextLike(&["GET", "POST"]);

/// Implements `Form` for each type, with the expression for its schema.
macro_rules! schemas {
    ($($type:ty => |$form:pat_param, $used:pat_param| $schema:expr;)*) => {$(
        impl Form for $type {
            fn schema(&self, $used: &mut Vec<&'static Section>) -> Json {
                let $form = self;
                $schema
            }
        }
    )*};
}

schemas! {
    Flag => |_, _| json!({ "type": "boolean" });
    Text => |_, _| json!({ "type": "string" });
    TextLike => |it, _| json!({ "type": "string", "examples": it.0 });
    KeyPart => |_, _| json!({ "type": "string", "examples": Vec::from_iter(Attribute::names(Attribute::can_be_key)) });
    Matching => |it, _| json!({ "type": "string", "pattern": pattern(it.0), "examples": it.1 });
    Fraction => |_, used| json!({ "anyOf": [{ "type": "number", "minimum": 0, "maximum": 1 }, Matching("[0-9]", &["0.01"]).schema(used)] });
    Status => |it, used| Number(it.0, it.1).schema(used);
    Algorithm => |_, _| choice(&Kind::ALL.map(Kind::name));
    Size => |it, used| json!({ "anyOf": [TextLike(&["10MiB"]).schema(used), Number(it.0, i64::MAX as u64).schema(used)] });
    Time => |_, used| Matching(r"[0-9][\s\S]*[A-Za-zµ:]", &["30s", "500ms", "1h"]).schema(used);
    TimeOrZero => |_, used| Time.schema(used);
    PerPeriod => |_, used| Matching(r"[0-9][\s\S]*(/| [Pp][Ee][Rr] )", &["100/min", "20/s", "5/10min"]).schema(used);
    List => |it, used| json!({ "anyOf": [{ "type": "array", "items": it.0.schema(used) }, it.0.schema(used)] });
    Either => |it, used| json!({ "anyOf": [it.0.schema(used), it.1.schema(used)] });
    Named => |it, used| json!({ "type": "object", "additionalProperties": it.0.schema(used) });
    Nested => |it, used| {
        used.push(it.0);
        json!({ "$ref": format!("#/definitions/{}", it.0.name.to_lowercase()) })
    };
}

impl<N: serde::Serialize> Form for Number<N> {
    fn schema(&self, _: &mut Vec<&'static Section>) -> Json {
        let quoted = json!({ "type": "string", "pattern": pattern(r"^\s*[+-]?[0-9]+\s*$") });
        json!({ "anyOf": [{ "type": "integer", "minimum": self.0, "maximum": self.1 }, quoted] })
    }
}

impl<T> Form for Choice<T> {
    fn schema(&self, _: &mut Vec<&'static Section>) -> Json {
        choice(&self.0.iter().map(|(word, _)| *word).collect::<Vec<_>>())
    }
}

/// Any text may be made from the environment, and then nothing can be said of it.
fn pattern(plain: &str) -> String {
    format!(r"{plain}|\$\{{")
}

fn choice(words: &[&str]) -> Json {
    // A schema's patterns have no flag for letter case.
    let class = |letter: char| match letter {
        '_' | '-' => "[-_ ]".into(),
        'a'..='z' => format!("[{letter}{}]", letter.to_ascii_uppercase()),
        _ => letter.to_string(),
    };
    let spellings: Vec<String> = words.iter().map(|it| it.chars().map(class).collect()).collect();
    let spellings = pattern(&format!(r"^\s*({})\s*$", spellings.join("|")));
    json!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": spellings }] })
}
