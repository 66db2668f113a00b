//! A response and its header fields.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use super::spare_maps;

/// For the fields that the gateway adds. Most of its own answers have no more.
const SPARE_FIELDS: usize = 6;

/// The fields by which a response points to a URL.
pub(crate) const URL_FIELDS: [&str; 3] = ["location", "content-location", "refresh"];

pub(crate) struct Response<B> {
    pub(crate) status: StatusCode,
    pub(crate) fields: Fields,
    pub(crate) body: B,
}

impl<B> Response<B> {
    pub(crate) fn new(status: StatusCode, body: B) -> Self {
        Self { status, fields: Fields::with_capacity(0), body }
    }

    pub(crate) fn map<C>(self, change: impl FnOnce(B) -> C) -> Response<C> {
        Response { status: self.status, fields: self.fields, body: change(self.body) }
    }
}

/// Names are given in lower case. The caps on a head keep it far below what a map can hold.
pub(crate) struct Fields {
    map: HeaderMap,
    length: Option<u64>,
}

impl Fields {
    pub(crate) fn with_capacity(count: usize) -> Self {
        Self { map: spare_maps::take(count + SPARE_FIELDS), length: None }
    }

    pub(crate) fn push(&mut self, name: HeaderName, value: HeaderValue) {
        self.map.try_append(name, value).ok();
    }

    pub(crate) fn append(&mut self, name: &str, value: &HeaderValue) {
        if let Ok(name) = HeaderName::from_bytes(name.as_bytes()) {
            self.push(name, value.clone());
        }
    }

    #[inline]
    pub(crate) fn append_static(&mut self, name: &'static str, value: &'static str) {
        self.push(HeaderName::from_static(name), HeaderValue::from_static(value));
    }

    #[inline]
    pub(crate) fn append_number(&mut self, name: &'static str, number: u64) {
        self.push_number(HeaderName::from_static(name), number);
    }

    pub(crate) fn push_number(&mut self, name: HeaderName, number: u64) {
        // `HeaderValue::from(number)` would allocate twice.
        if let Ok(value) = HeaderValue::from_str(itoa::Buffer::new().format(number)) {
            self.push(name, value);
        }
    }

    /// The only way to a `Content-Length`, which frames the body and so is never just copied.
    pub(crate) fn state_length(&mut self, length: u64) {
        self.length.get_or_insert(length);
    }

    pub(crate) fn unstate_length(&mut self) {
        self.length = None;
    }

    /// No other method but `into_map` shows it.
    pub(crate) fn length(&self) -> Option<u64> {
        self.length
    }

    /// As the lines of an HTTP/1 head.
    pub(crate) fn size(&self) -> usize {
        self.map.iter().map(|(name, value)| name.as_str().len() + value.len() + 4).sum()
    }

    pub(crate) fn may_have_url(&self) -> bool {
        self.has_any(&URL_FIELDS)
    }

    pub(crate) fn get_all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.map.get_all(name).into_iter().map(HeaderValue::as_bytes)
    }

    pub(crate) fn get(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.get_all(name).next()?).ok()
    }

    /// Removes every field with one of these names.
    #[inline]
    pub(crate) fn remove(&mut self, names: &[&str]) {
        if self.has_any(names) {
            names.iter().for_each(|name| _ = self.map.remove(*name));
        }
        self.length.take_if(|_| names.contains(&"content-length"));
    }

    /// For a usual head, a search costs less than parsing and hashing the names.
    #[inline]
    fn has_any(&self, names: &[&str]) -> bool {
        self.map.keys().any(|own| names.contains(&own.as_str()))
    }

    pub(crate) fn into_map(mut self) -> HeaderMap {
        if let Some(length) = self.length {
            self.push_number(header::CONTENT_LENGTH, length);
        }
        self.map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_names_are_found_and_removed() {
        let mut fields = Response::new(StatusCode::OK, ()).fields;
        for (name, value) in [("a", "1"), ("ab", "a: 2"), ("a", ""), ("b", "a")] {
            fields.append(name, &HeaderValue::from_static(value));
        }
        fields.state_length(5);
        assert_eq!(fields.get_all("a").collect::<Vec<_>>(), [&b"1"[..], b""]);
        assert_eq!((fields.get("ab"), fields.length()), (Some("a: 2"), Some(5)));
        fields.remove(&["a", "date", "content-length"]);
        assert_eq!((fields.length(), fields.size()), (None, "ab: a: 2\r\nb: a\r\n".len()));
    }
}
