//! Reads a setting by its declared form, and falls back on its declared default.

use std::fmt::Display;
use std::time::Duration;

use bytesize::ByteSize;
use http::StatusCode;
use toml::de::DeValue;

use super::{Document, Table, Value};
use crate::config::forms::{
    Algorithm, Choice, Flag, Fraction, Nested, Number, Size, Status, Text, Time, TimeOrZero,
};
use crate::config::report::Located;
use crate::config::setting::Setting;
use crate::config::units::{parse_duration, parse_fraction};
use crate::limit::{Kind, Nanos};

/// A form that says all there is to say about reading its value.
pub(in crate::config) trait Read {
    type Output;
    fn read(&self, value: Value) -> Option<Self::Output>;
}

impl<'a> Table<'a> {
    /// The setting, if it is given and right.
    pub(crate) fn read<F: Read, const D: bool>(
        &self,
        setting: &Setting<F, D>,
    ) -> Option<F::Output> {
        setting.form.read(self.get(setting)?)
    }

    pub(crate) fn located<F: Read, const D: bool>(
        &self,
        setting: &Setting<F, D>,
    ) -> Option<Located<F::Output>> {
        Some(self.get(setting)?.located(self.read(setting)?))
    }

    /// The setting, or else its default.
    pub(crate) fn value<F: Read>(&self, setting: &Setting<F, true>) -> F::Output {
        self.value_by(setting, |value| setting.form.read(value))
    }

    pub(crate) fn value_by<F, T>(
        &self,
        setting: &Setting<F, true>,
        read: impl Fn(Value) -> Option<T>,
    ) -> T {
        self.get(setting).and_then(&read).unwrap_or_else(|| setting.default_by(read))
    }

    pub(crate) fn duration(&self, setting: &Setting<Time, true>) -> Duration {
        Duration::from_nanos(self.value(setting))
    }

    pub(crate) fn nested(&self, setting: &Setting<Nested>) -> Option<Self> {
        self.get(setting)?.table(setting.form.0)
    }

    pub(crate) fn nested_or_empty(&self, setting: &Setting<Nested>) -> Self {
        self.nested(setting).unwrap_or(Self { section: setting.form.0, entries: None, ..*self })
    }
}

impl<F: Read> Setting<F, true> {
    pub(crate) fn default(&self) -> F::Output {
        self.default_by(|value| self.form.read(value))
    }
}

impl<F> Setting<F, true> {
    #[expect(clippy::expect_used, reason = "a default is a constant, and the tests read each one")]
    pub(crate) fn default_by<T>(&self, read: impl Fn(Value) -> Option<T>) -> T {
        let item = self.default.and_then(|text| DeValue::parse(text).ok());
        Document::without_file(|document| {
            read(Value { document, item: item.as_ref()?, name: self.name, for_serving: false })
        })
        .expect("a declared default is valid")
    }
}

impl Read for Flag {
    type Output = bool;
    fn read(&self, value: Value) -> Option<bool> {
        let help = "write `true` or `false`, without quotes";
        let flag = value.item.get_ref().as_bool().or_else(|| value.expected("true or false", help));
        Some(flag? && !value.report().switches_off(value.name))
    }
}

impl Read for Text {
    type Output = String;
    fn read(&self, value: Value) -> Option<String> {
        value.text()
    }
}

/// It may be in quotes, so that it can come from the environment.
impl<N: TryFrom<i64> + PartialOrd + Display + Copy> Read for Number<N> {
    type Output = N;
    fn read(&self, value: Value) -> Option<N> {
        let number = match value.item.get_ref() {
            DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix()).ok(),
            DeValue::String(_) => value.text()?.parse().ok(),
            _ => None,
        };
        let number = number.and_then(|number| N::try_from(number).ok());
        number.filter(|number| (self.0..=self.1).contains(number)).or_else(|| {
            let help = format!("write a whole number from {} to {}", self.0, self.1);
            value.reject(format!("`{}` cannot have this value", value.name), help)
        })
    }
}

impl Read for Fraction {
    type Output = f64;
    fn read(&self, value: Value) -> Option<f64> {
        let text = match value.item.get_ref() {
            DeValue::Float(number) => number.as_str().into(),
            DeValue::Integer(number) => number.as_str().into(),
            _ => value.text()?,
        };
        let help = "write a number from 0 to 1, such as `0.01` for one in a hundred";
        parse_fraction(&text)
            .or_else(|| value.reject(format!("`{}` cannot have this value", value.name), help))
    }
}

impl Read for Size {
    type Output = u64;
    fn read(&self, value: Value) -> Option<u64> {
        if !value.is_text() {
            return Number(self.0, i64::MAX as u64).read(value);
        }
        let help = "write a number and a unit, such as `64KiB` or `10MB`";
        let ByteSize(size) = value.parsed("a size", help, |text| text.parse().ok())?;
        Some(size).filter(|size| *size >= self.0).or_else(|| {
            let help = format!("write at least `{}`", ByteSize(self.0));
            value.reject(format!("`{}` is too small", value.name), help)
        })
    }
}

impl Read for Status {
    type Output = StatusCode;
    fn read(&self, value: Value) -> Option<StatusCode> {
        StatusCode::from_u16(Number(self.0, self.1).read(value)?).ok()
    }
}

impl<T: Copy> Read for Choice<T> {
    type Output = T;
    fn read(&self, value: Value) -> Option<T> {
        value.choice(self.0)
    }
}

impl Read for Algorithm {
    type Output = Kind;
    fn read(&self, value: Value) -> Option<Kind> {
        value.choice(&Kind::ALL.map(|kind| (kind.name(), kind)))
    }
}

impl Read for TimeOrZero {
    type Output = Nanos;
    fn read(&self, value: Value) -> Option<Nanos> {
        let help = "write a number and a unit in quotes, such as \"500ms\", \"30s\" or \"1h\"";
        value.parsed("a duration of up to ten years", help, parse_duration)
    }
}

impl Read for Time {
    type Output = Nanos;
    fn read(&self, value: Value) -> Option<Nanos> {
        match TimeOrZero.read(value)? {
            0 => value.reject(format!("`{}` cannot be zero", value.name), "give it some time"),
            length => Some(length),
        }
    }
}
