//! The methods and paths that an upstream may take a request for.

use http::Method;

use super::Request;
use super::path::Reading;

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) method: &'a Method,
    pub(super) path: &'a str,
    pub(super) reading: Reading,
    /// See [`super::path::Spelling`].
    pub(super) is_loose: bool,
}

impl<'a> View<'a> {
    pub(super) fn as_sent(request: &'a Request) -> Self {
        Self::plain(request, &request.head.method)
    }

    pub(super) fn plain(request: &'a Request, method: &'a Method) -> Self {
        let reading = Reading::Plain;
        Self { method, path: request.path.as_read(reading), reading, is_loose: false }
    }

    pub(super) fn lenient(request: &'a Request, method: &'a Method) -> Self {
        let reading = Reading::Lenient;
        Self { method, path: request.path.as_read(reading), reading, is_loose: false }
    }

    /// The plain view, and then one for each lenient spelling of the path.
    pub(super) fn all(request: &'a Request, method: &'a Method) -> impl Iterator<Item = Self> {
        let lenient = request.path.spellings().map(move |spelling| Self {
            method,
            path: spelling.text,
            reading: Reading::Lenient,
            is_loose: spelling.is_loose,
        });
        std::iter::once(Self::plain(request, method)).chain(lenient)
    }
}
