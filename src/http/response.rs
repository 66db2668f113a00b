//! A response, with its header fields kept as the lines that HTTP/1 sends.
//!
//! Most fields only pass through, so building a map of them would be a sixth of a request's cost.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

/// Most heads fit.
const ROOM: usize = 512;

/// The fields by which a response points to a URL.
pub(crate) const URL_FIELDS: [&str; 3] = ["location", "content-location", "refresh"];

pub(crate) struct Response<B> {
    pub(crate) status: StatusCode,
    pub(crate) fields: Fields,
    pub(crate) body: B,
}

impl<B> Response<B> {
    pub(crate) fn new(status: StatusCode, body: B) -> Self {
        let fields = Fields {
            lines: Vec::with_capacity(ROOM),
            length: None,
            has_date: false,
            may_have_url: false,
        };
        Self { status, fields, body }
    }

    pub(crate) fn map<C>(self, change: impl FnOnce(B) -> C) -> Response<C> {
        Response { status: self.status, fields: self.fields, body: change(self.body) }
    }
}

/// Names are given in lower case. A value comes only from a type that can hold no line break.
pub(crate) struct Fields {
    lines: Vec<u8>,
    length: Option<u64>,
    has_date: bool,
    /// Saves most responses a search for the `URL_FIELDS`.
    may_have_url: bool,
}

impl Fields {
    #[inline]
    pub(crate) fn append(&mut self, name: &str, value: &HeaderValue) {
        self.has_date |= name == "date";
        self.may_have_url |= URL_FIELDS.contains(&name);
        write_field(&mut self.lines, name, value.as_bytes());
    }

    #[inline(always)]
    pub(crate) fn append_static(&mut self, name: &str, value: &'static str) {
        write_field(&mut self.lines, name, value.as_bytes());
    }

    #[inline]
    pub(crate) fn append_number(&mut self, name: &str, number: u64) {
        write_field(&mut self.lines, name, itoa::Buffer::new().format(number).as_bytes());
    }

    /// Takes a name in any case, and keeps the field if `keeps` says so of the name in lower case.
    pub(crate) fn append_parsed<E>(
        &mut self,
        field: &httparse::Header<'_>,
        keeps: impl FnOnce(&[u8]) -> Result<bool, E>,
    ) -> Result<(), E> {
        let start = self.lines.len();
        write_field(&mut self.lines, field.name, field.value);
        let name = &mut self.lines[start..start + field.name.len()];
        name.make_ascii_lowercase();
        let is_date = name == b"date";
        self.may_have_url |= URL_FIELDS.iter().any(|field| field.as_bytes() == name);
        if keeps(name)? {
            self.has_date |= is_date;
        } else {
            self.lines.truncate(start);
        }
        Ok(())
    }

    /// The only way to a `Content-Length`, which frames the body and so is never just copied.
    pub(crate) fn state_length(&mut self, length: u64) {
        if self.length.is_none() {
            self.length = Some(length);
            self.append_number("content-length", length);
        }
    }

    pub(crate) fn length(&self) -> Option<u64> {
        self.length
    }

    pub(crate) fn has_date(&self) -> bool {
        self.has_date
    }

    pub(crate) fn may_have_url(&self) -> bool {
        self.may_have_url
    }

    pub(crate) fn lines(&self) -> &[u8] {
        &self.lines
    }

    fn iter(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.lines).filter_map(move |end| {
            let line = self.lines.get(std::mem::replace(&mut start, end + 1)..end - 1)?;
            let (name, rest) = line.split_at(line.iter().position(|byte| *byte == b':')?);
            Some((name, rest.get(2..)?))
        })
    }

    pub(crate) fn get_all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.iter().filter(move |(own, _)| *own == name.as_bytes()).map(|(_, value)| value)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_all(name).next()?).ok()
    }

    /// Removes every line with one of these names.
    pub(crate) fn remove(&mut self, names: &[&str]) {
        let is_named = |line: &[u8]| {
            let rests = names.iter().filter_map(|name| line.strip_prefix(name.as_bytes()));
            rests.into_iter().any(|rest| rest.starts_with(b":"))
        };
        let mut start = 0;
        while let Some(length) = memchr::memchr(b'\n', &self.lines[start..]) {
            if is_named(&self.lines[start..]) {
                self.lines.drain(start..=start + length);
            } else {
                start += length + 1;
            }
        }
        self.has_date &= !names.contains(&"date");
        self.length = self.length.filter(|_| !names.contains(&"content-length"));
    }

    /// With room for `spare` more. None if there are more than a map takes.
    pub(crate) fn into_map(self, spare: usize) -> Option<HeaderMap> {
        let count = memchr::memchr_iter(b'\n', &self.lines).count();
        let mut map = HeaderMap::try_with_capacity(count + spare).ok()?;
        for (name, value) in self.iter() {
            let (name, value) = (HeaderName::from_lowercase(name), HeaderValue::from_bytes(value));
            map.try_append(name.ok()?, value.ok()?).ok()?;
        }
        Some(map)
    }
}

/// Inlined, a constant name is a few stores in place of a call.
#[inline(always)]
pub(crate) fn write_field(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    out.reserve(name.len() + value.len() + 4);
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_found_and_removed() {
        let mut fields = Response::new(StatusCode::OK, ()).fields;
        for (name, value) in [("a", "1"), ("ab", "a: 2"), ("a", ""), ("date", "x"), ("b", "a")] {
            fields.append(name, &HeaderValue::from_static(value));
        }
        fields.state_length(5);
        assert_eq!(fields.get_all("a").collect::<Vec<_>>(), [&b"1"[..], b""]);
        assert_eq!((fields.get("ab"), fields.has_date()), (Some("a: 2"), true));
        fields.remove(&["a", "date", "content-length"]);
        assert_eq!(fields.lines(), b"ab: a: 2\r\nb: a\r\n");
        assert_eq!((fields.length(), fields.has_date()), (None, false));
    }
}
