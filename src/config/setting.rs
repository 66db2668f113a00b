//! The one declaration of a setting, which feeds the reader, the schema and the reference.

use std::ops::Deref;

/// Declares a table's settings as the fields of a constant. So a misspelt setting does not compile,
/// and one that nothing reads is dead code. `+ OTHER` adds the settings of another section.
///
/// A line is `name: Form = default, option() => "Description.";`. The forms are in `forms.rs`. The
/// default is written as in the file. The options are the methods of [`Declaration`].
macro_rules! section {
    ($section:ident $(+ $included:ident)* { $(
        $name:ident: $form:ident $(<$type:ty>)? $(($($argument:expr),*))? $(= $default:tt)?
        $(, $option:ident($($text:literal)?))* => $about:literal;
    )* }) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        pub(in crate::config) struct $section {
            pub(in crate::config) section: &'static $crate::config::setting::Section,
            $(pub(in crate::config) $name: $crate::config::setting::Setting<
                $form $(<$type>)? $(, { !stringify!($default).is_empty() })?
            >,)*
        }

        #[allow(non_upper_case_globals, unused_imports)]
        pub(in crate::config) const $section: $section = {
            use $crate::config::setting::{Declaration, Section, Setting};
            $(const $name: Declaration = Declaration {
                name: stringify!($name),
                form: &$form $(::<$type>)? $(($($argument),*))?,
                about: $about,
                default: [$(stringify!($default))?].first().copied(),
                default_in_words: None,
                required_example: None,
                is_for_serving: false,
            } $(.$option($($text)?))*;)*
            $section {
                section: &Section {
                    name: stringify!($section),
                    own: &[$($name),*],
                    included: &[$($included.section),*],
                },
                $($name: Setting { declaration: &$name, form: $form $(($($argument),*))? },)*
            }
        };
    };
}
pub(super) use section;

/// What a setting's value looks like.
pub(super) trait Form {
    /// Adds the sections that the schema refers to to `used`.
    fn schema(&self, used: &mut Vec<&'static Section>) -> serde_json::Value;
}

pub(super) struct Section {
    pub(super) name: &'static str,
    pub(super) own: &'static [Declaration],
    /// Only their own settings count.
    pub(super) included: &'static [&'static Section],
}

impl Section {
    pub(super) fn settings(&self) -> impl Iterator<Item = &'static Declaration> {
        self.own.iter().chain(self.included.iter().flat_map(|section| section.own))
    }
}

/// A declaration with the type of its form, which decides what the reader returns.
pub(super) struct Setting<F, const HAS_DEFAULT: bool = false> {
    pub(super) declaration: &'static Declaration,
    pub(super) form: F,
}

impl<F, const HAS_DEFAULT: bool> Deref for Setting<F, HAS_DEFAULT> {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        self.declaration
    }
}

pub(super) struct Declaration {
    pub(super) name: &'static str,
    pub(super) form: &'static dyn Form,
    /// In Markdown, with links that start from `docs/`.
    pub(super) about: &'static str,
    /// A text that is both TOML and JSON.
    pub(super) default: Option<&'static str>,
    pub(super) default_in_words: Option<&'static str>,
    pub(super) required_example: Option<&'static str>,
    pub(super) is_for_serving: bool,
}

impl Declaration {
    /// `example` shows what to add when it is missing.
    pub(super) const fn required(self, example: &'static str) -> Self {
        Self { required_example: Some(example), ..self }
    }

    /// A default that the code works out.
    pub(super) const fn by_default(self, words: &'static str) -> Self {
        Self { default_in_words: Some(words), ..self }
    }

    /// Nothing in it decides a request's route or limits, though it may name a client. So a command
    /// that serves nothing does without its variables and files.
    pub(super) const fn for_serving(self) -> Self {
        Self { is_for_serving: true, ..self }
    }
}
